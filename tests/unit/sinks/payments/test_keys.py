"""Opening a signer's key."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from rflow.errors import TransientError
from rflow.sinks.payments.keys import Keys


@dataclass(eq=False)
class FailsOnce:
    """A signer and its key source in one."""

    failures: list[Exception]
    name = "payer"

    @property
    def key(self):
        return self

    async def open(self, signer):
        if self.failures:
            raise self.failures.pop()
        return SimpleNamespace(address="0xAB")


@pytest.mark.parametrize("failure", [TransientError("the password is wrong"), MemoryError()])
async def test_a_key_that_failed_to_open_is_opened_anew_whatever_the_failure(failure):
    keys, signer = Keys(), FailsOnce([failure])
    with pytest.raises(type(failure)):
        await keys.of(signer)
    assert (await keys.of(signer)).address == "0xab"
