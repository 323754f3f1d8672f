"""How a database is named in messages."""

import pytest

from rflow.clients.postgres import Database
from rflow.errors import UserError


@pytest.mark.parametrize("password", ["hunter/two", "12345/two", "two@hunter"])
def test_a_password_that_would_be_taken_for_the_address_is_refused_and_not_quoted(password):
    with pytest.raises(UserError, match="%2F") as raised:
        Database(f"postgresql://user:{password}@127.0.0.1/db")
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("postgresql://me%40there:a%2Fb%40c@127.0.0.1:1/d%40b", "127.0.0.1:1"),
        ("postgresql://127.0.0.1:1/db?user=me@there&password=a/b@c", "127.0.0.1:1"),
        ("host=127.0.0.1 port=1 password=a://b/c@d", "127.0.0.1:1"),
    ],
)
def test_a_database_is_named_by_its_address(url, address):
    assert Database(url).name == f"the database at {address}"
