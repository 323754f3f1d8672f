"""What a stranger puts in a log costs work in proportion to its size, and is encoded once however many match it."""

import json
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rflow.abi import DecodeError, parse_abi
from rflow.schemas import exact_json, keys
from rflow.schemas.masking.redaction import Redactor, printable
from rflow.schemas.runs import NewRun
from rflow.sinks.claims import store
from rflow.sinks.tables import rows
from rflow.streams.pipeline import Memory, Pipeline
from tests.harness.streams import project_of, segment, transfer

AWKWARD = st.lists(st.sampled_from([*"\0\\'\"\n\t\x7f\u2028é\U000e0001u0", "u0000"])).map("".join)
MASKING = Redactor(["hunter2hunter2"])
STAGES = {
    "json": exact_json.dumps,
    "digest": keys.digest,
    "text column": rows._text,
    "json column": lambda text: rows._jsonb([text]),
    "masking": MASKING.text,
    "log line": printable,
}


def calls_made(work, *args):
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        work(*args)
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("unit", ["\0", "\ufffd", '"', "\\\0", "\\u0000", "\n", "..."])
def test_no_stage_makes_a_call_for_each_character(stage, unit):
    STAGES[stage](unit * 100)  # so that what is set up once is not counted
    assert calls_made(STAGES[stage], unit * 10_000) == calls_made(STAGES[stage], unit * 1000)


@given(AWKWARD)
def test_the_quick_escapes_agree_with_escaping_each_character(text):
    stored = text.replace("\0", "\ufffd")
    assert json.loads(exact_json.dumps({text: [text]})) == {stored: [stored]}
    assert printable(text) == "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


async def test_runs_of_one_large_log_encode_it_once_and_are_stored_in_parts(monkeypatch):
    args, encoded, sent = {"text": "\0" * 2**20}, [], []
    encode = exact_json._encode

    async def execute(_, params):
        sent.append(json.loads(encode(params["runs"].obj).replace("\ufffd".encode() * 2**20, b"long")))

    def counting(value):
        encoded.append(b"\\u0000" in (result := encode(value)))
        return result

    monkeypatch.setattr(exact_json, "_encode", counting)
    workflow = project_of(watch="start_block: 1").workflows["watch"]
    runs = [NewRun(f"key{number}", workflow, {"args": args}) for number in range(10)]
    await store.store_runs(SimpleNamespace(execute=execute), runs)
    assert encoded.count(True) == 1
    assert [len(part) for part in sent] == [3, 3, 3, 1]
    assert [(row[0], row[5]) for part in sent for row in part] == [(r.key, {"args": {"text": "long"}}) for r in runs]


def test_claims_on_one_log_share_its_digest(monkeypatch):
    project, digested = project_of(one="start_block: 1", two="start_block: 1", three="start_block: 1"), []
    monkeypatch.setattr(keys, "digest", lambda value, digest=keys.digest: digested.append(value) or digest(value))
    pipeline = Pipeline(project, memory := Memory())
    pipeline.start("main", {subscription.id: subscription.start for subscription in project.subscriptions})
    pipeline.feed(segment(project, 1, 1, transfer(1, 1, value=7), transfer(2, 1, value=8)))
    assert len(memory.runs) == 6
    assert sorted(args["value"] for args in digested if isinstance(args, dict) and "value" in args) == [7, 8]


def test_overlapping_offsets_cannot_make_a_record_too_large_for_a_topic():
    size, [event] = 3 * 2**20, parse_abi(["Note(string a, string b, string c, string d)"]).events
    with pytest.raises(DecodeError, match="limit of 6 MiB"):
        event.decode([event.topic0], "0x" + f"{128:064x}" * 4 + f"{size:064x}" + "00" * size)
