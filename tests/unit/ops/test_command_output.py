"""What commands do with runs and users that are out of the ordinary."""

import getpass

import pytest

from rflow.errors import UserError
from rflow.ops.cli import replay, run_approvals


def test_a_replay_lists_the_silence_of_a_key_that_has_had_no_log(capsys):
    trigger = {"network": "main", "block_timestamp": 1}
    replay._print_runs([{"key": "silence:w:0:1", "status": "succeeded", "trigger": trigger, "steps": []}])
    assert capsys.readouterr().out == "succeeded  block -  silence:w:0:1\n"


@pytest.mark.parametrize("error", [KeyError, OSError])
async def test_a_user_without_a_login_name_is_asked_for_one(monkeypatch, error):
    def getuser():
        raise error

    monkeypatch.setattr(getpass, "getuser", getuser)
    with pytest.raises(UserError, match="--by"):
        await run_approvals.answer(None, "key", None, None, None, approve=True, as_json=False)
