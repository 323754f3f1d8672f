import pytest

from tests.chaos import fire
from tests.chaos.faults import FAULTS


@pytest.mark.long
@pytest.mark.timeout(600)
def test_one_fault_of_every_kind_loses_and_doubles_nothing(tmp_path):
    faults, compared = fire.run(tmp_path, seed=1, faults=len(FAULTS) + 2)
    assert len(faults) == len(FAULTS)
    assert compared["payments"] > 0
    assert compared["long faults told once"] > 0
