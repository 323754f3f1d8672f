"""Parquet files in a folder, read back by DuckDB and pyarrow."""

from datetime import UTC, datetime
from decimal import Decimal

import jsonschema
import pyarrow.parquet as pq
import pytest

from rflow.errors import TransientError
from rflow.schemas.export_records import record_maker, record_schema
from rflow.schemas.project.exports import Lake
from rflow.sinks.exports.lake import folder
from rflow.sinks.exports.lake.writer import open_lake_writer
from tests.harness.exported_logs import ADDRESS, DAY, log_of, subscription_to
from tests.harness.exports import duck, lake_files, lake_rows

COUNTED = subscription_to("event E(uint32 n)")


async def unfenced():
    pass


def opened(tmp_path, subscription=COUNTED, fence=unfenced, rewinds=0):
    return open_lake_writer(Lake(str(tmp_path), "lake"), subscription, fence, rewinds)


def counted(*blocks, at=DAY):
    return [log_of(COUNTED.sources[0], block, index, at=at, n=str(block)) for block in blocks for index in (0, 1)]


async def write(writer, logs):
    await writer.add(logs)
    await writer.commit()


def last_row(block):
    return {"C.E(uint32)": (block, f"0x{block:064x}")}


def blocks(tmp_path):
    return [block for (block,) in lake_rows(tmp_path / "C/E", "block_number", "WHERE log_index = 1")]


def names(tmp_path):
    return [f"{file.parent.name[5:]}/{int(file.stem)}" for file in lake_files(tmp_path)]


@pytest.mark.parametrize("signed", [False, True])
async def test_the_extremes_of_every_integer_type_are_exact_in_duckdb(tmp_path, signed):
    widths = range(8, 257, 8)
    kind = "int" if signed else "uint"
    subscription = subscription_to(f"event E({', '.join(f'{kind}{n} v{n}' for n in widths)})")
    ends = [[-(2 ** (n - 1)) * signed for n in widths], [2 ** (n - signed) - 1 for n in widths]]
    args = [{f"v{n}": str(value) for n, value in zip(widths, end, strict=True)} for end in ends]
    async with opened(tmp_path, subscription) as writer:
        await write(writer, [log_of(subscription.sources[0], 1, at, **each) for at, each in enumerate(args)])
    rows = lake_rows(tmp_path / "C/E", ", ".join(f"v{n}" for n in widths))
    assert [list(map(int, row)) for row in rows] == ends
    assert [type(rows[0][place]) for place in (0, 6, 8, 14, 15, 31)] == [int, int, Decimal, Decimal, str, str]
    assert lake_rows(tmp_path / "C/E", "v256_approx") == [(float(end[-1]),) for end in ends]


async def test_structure_times_and_awkward_names_survive_in_the_lake_and_in_the_topics_schema(tmp_path):
    subscription = subscription_to(
        "event E((address token, uint256 amount, uint8[] tags)[] items, uint256[2][] grid, string indexed hashed, "
        "string memo, bool ok, fixed40x2 rate, ufixed168x10 wide, uint8 date, uint256 id, uint8 id_approx, bytes data)"
    )
    [source], big = subscription.sources, str(2**256 - 1)
    items = [{"token": ADDRESS, "amount": big, "tags": ["1", "2"]}, {"token": ADDRESS, "amount": "0", "tags": []}]
    args = {"items": items, "grid": [[big, "1"]], "hashed": "0x" + "ab" * 32, "memo": "=é\0\n", "ok": True}
    args |= {"rate": "-1.50", "wide": "1.0000000001", "date": "7", "id": big, "id_approx": "9", "data": "0x"}
    logs = [log_of(source, 1, **args), log_of(source, 3, at=2**62, **args | {"items": [], "grid": []})]
    for some in ([logs[0]], [log_of(source, 2, **args), logs[1]]):
        async with opened(tmp_path, subscription) as writer:
            await writer.last_rows()
            await write(writer, some)
    assert names(tmp_path) == ["1970-01-02/1", "9999-12-31/3"]
    first, _, second = pq.read_table(tmp_path / "C/E").to_pylist()
    assert first["items"][0] == {"token": ADDRESS, "amount": big, "amount_approx": 2.0**256, "tags": [1, 2]}
    assert (first["grid"], first["grid_approx"], second["items"]) == ([[big, "1"]], [[2.0**256, 1.0]], [])
    assert (first["memo"], first["ok"], first["rate"], first["wide"]) == ("=é\0\n", True, Decimal("-1.5"), args["wide"])
    assert (first["arg_date"], first["id"], first["id_approx"], first["arg_id_approx"]) == (7, big, 9, 2.0**256)
    assert (first["block_timestamp"], first["network"]) == (datetime(1970, 1, 2, tzinfo=UTC), "eth")
    assert (second["block_timestamp"], second["date"]) == (None, "9999-12-31")
    with duck() as db:
        assert db.sql(f"SELECT items[1].amount FROM '{tmp_path}/**/*.parquet'").fetchall() == [(big,), (big,), (None,)]
    record = record_maker(source)(logs[0])
    assert (record["id"], record["arg_id"], record["date"]) == (logs[0].id, big, "7")
    schema = record_schema("out", [source])
    jsonschema.validate(record, schema)
    assert schema["required"] == list(record)


async def test_a_quiet_event_has_one_file_a_day_through_commits_and_restarts(tmp_path):
    async with opened(tmp_path) as writer:
        assert await writer.last_rows() == {}
        await writer.add(counted(1))
        assert blocks(tmp_path) == []
        await write(writer, counted(2))
        await write(writer, counted(3))
    async with opened(tmp_path) as writer:
        assert await writer.last_rows() == last_row(3)
        await write(writer, counted(4) + counted(5, at=2 * DAY) + counted(6, at=4 * DAY))
    assert names(tmp_path) == ["1970-01-02/1", "1970-01-03/5", "1970-01-05/6"]
    assert blocks(tmp_path) == [1, 2, 3, 4, 5, 6]


async def test_a_busy_event_fills_files_with_whole_blocks_and_a_cut_takes_exactly_its_blocks(tmp_path, monkeypatch):
    for name, size in {"ROW_GROUP_BYTES": 2000, "SMALL_FILE_BYTES": 8000, "FULL_FILE_BYTES": 20_000}.items():
        monkeypatch.setattr(folder, name, size)
    async with opened(tmp_path) as writer:
        for first in range(1, 201, 5):
            await writer.add(counted(*range(first, first + 5)))
            if first > 100:
                await writer.commit()
        sizes = [pq.read_metadata(file).num_rows for file in lake_files(tmp_path)]
        assert blocks(tmp_path) == list(range(1, 201))
        assert all(size >= 40 and size % 10 == 0 for size in sizes[:-1]) and 90 <= max(sizes) <= 110
        for block in (300, 200, 73, 51):
            await writer.cut(block)
            assert blocks(tmp_path) == list(range(1, min(block, 201)))
        assert await writer.last_rows() == last_row(50)
        await write(writer, counted(51))
    assert blocks(tmp_path) == list(range(1, 52))


async def test_an_edited_abi_starts_a_new_file_and_a_deleted_file_is_not_in_the_way(tmp_path):
    async with opened(tmp_path) as writer:
        await write(writer, counted(1))
        lake_files(tmp_path)[0].unlink()
        await write(writer, counted(2))
    renamed = subscription_to("event E(uint32 m)")
    async with opened(tmp_path, renamed) as writer:
        assert await writer.last_rows() == last_row(2)
        await write(writer, [log_of(renamed.sources[0], 3, m="3")])
    assert names(tmp_path) == ["1970-01-02/2", "1970-01-02/3"]


@pytest.mark.parametrize("frozen", ["before its check", "after its check"])
async def test_a_writer_that_wakes_after_its_successor_has_written_changes_nothing(tmp_path, frozen):
    async def freeze():
        async with opened(tmp_path) as successor:
            assert await successor.last_rows() == last_row(1)
            await write(successor, counted(2, 3))
        if frozen == "before its check":
            raise TransientError("taken over")

    async with opened(tmp_path) as writer:
        await write(writer, counted(1))
    async with opened(tmp_path, fence=freeze) as zombie:
        await zombie.last_rows()
        with pytest.raises(TransientError):
            await write(zombie, counted(2))
    assert blocks(tmp_path) == [1, 2, 3]


async def test_a_writer_that_wakes_in_a_cut_deletes_none_of_its_successors_files(tmp_path):
    async def freeze():
        async with opened(tmp_path, rewinds=1) as successor:
            await successor.cut(2)
            await successor.last_rows()
            await write(successor, counted(2, 3, at=2 * DAY))

    async with opened(tmp_path) as writer:
        await write(writer, counted(1) + counted(2, at=2 * DAY))
    async with opened(tmp_path, fence=freeze, rewinds=1) as zombie:
        await zombie.cut(2)
    async with opened(tmp_path, rewinds=1) as writer:
        assert await writer.last_rows() == last_row(3)
    assert blocks(tmp_path) == [1, 2, 3]
