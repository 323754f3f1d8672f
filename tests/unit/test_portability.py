"""Faults of supported Python versions that the one running the tests may not have."""

import re
from pathlib import Path

import rflow.schemas

ROOT = Path(rflow.schemas.__file__).resolve().parents[1]


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, and so on Debian 12, such a group goes on from where its failed last attempt stopped."""
    sources = [
        path
        for part in ("rflow", "schemas", "indexer", "streams", "sinks", "ops")
        for path in (ROOT / part).rglob("*.py")
    ]
    assert len(sources) > 100
    assert [path for path in sources if re.search(r"[^\\]\)[*+?]\+", path.read_text())] == []
