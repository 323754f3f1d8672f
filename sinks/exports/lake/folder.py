"""The files of one event on one network: `<contract>/<event>/network=NAME/date=DAY/FIRST_BLOCK.parquet`.

- A file has whole blocks, and the files do not overlap. They are published in order, so the last row of the last file
  tells how far the folder has come.
- While the last file is small, new rows of its day replace it with a longer one of the same name. So rows show soon,
  few files are small, and at no moment is a row in two files.
- Memory holds one row group, however large a file is.
"""

import re
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from rflow.schemas.project.exports import folder_name
from rflow.schemas.project.subscriptions import Source
from rflow.sinks.exports.destination import LastRow
from rflow.sinks.exports.lake.columns import LakeColumns
from rflow.sinks.exports.lake.storage import LakeStorage

# These sizes are in memory, where an ERC-20 transfer takes about 330 bytes. A file is about a fifth of that.
ROW_GROUP_BYTES = 8 * 2**20
SMALL_FILE_BYTES = 64 * 2**20
FULL_FILE_BYTES = 256 * 2**20
COPIED_ROWS = 4096
MOST_PIECES = 1000  # of a row group, since each costs memory of its own

_FILE = re.compile(r"/date=[0-9-]{10}/([0-9]{12,})(?:-[0-9]+)?\.parquet")
_DAY_MICROSECONDS = 86_400 * 10**6


@dataclass
class _Draft:
    """A file from its first row until it is published."""

    path: str
    staged: str
    stream: pa.NativeFile
    writer: pq.ParquetWriter
    pieces: list[pa.Table]  # of the next row group
    waiting_bytes: int = 0
    size_bytes: int = 0

    def add(self, rows: pa.Table) -> None:
        self.pieces.append(rows)
        self.waiting_bytes += (size := rows.nbytes)
        self.size_bytes += size
        if self.waiting_bytes >= ROW_GROUP_BYTES:
            self._write_row_group()
        elif len(self.pieces) >= MOST_PIECES:
            self.pieces = [pa.concat_tables(self.pieces).combine_chunks()]

    def close(self) -> None:
        self._write_row_group()
        self.writer.close()
        self.stream.close()

    def _write_row_group(self) -> None:
        if self.pieces:
            self.writer.write_table(pa.concat_tables(self.pieces))
        self.pieces = []
        self.waiting_bytes = 0
        pa.default_memory_pool().release_unused()


def folder_of(source: Source, network: str) -> str:
    return f"{source.contract}/{folder_name(source.event)}/network={network}"


class EventFolder:
    def __init__(self, storage: LakeStorage, source: Source, network: str, rewinds: int = 0) -> None:
        self._ending = f"-{rewinds}.parquet" if rewinds else ".parquet"
        self.columns = LakeColumns(source)
        self.copied_bytes = 0  # what the next rows would cost in rewriting the last file
        self._storage = storage
        self._folder = folder_of(source, network)
        self._small_file: str | None = None  # the last file, while it may grow
        self._draft: _Draft | None = None
        self._closed: list[tuple[str, str]] = []  # the staged path and the final one
        self._obsolete: list[str] = []  # newest first
        storage.discard_staged(self._folder)

    def find_last_row(self) -> LastRow | None:
        """Call it before `add`, and again after a cut."""
        self._small_file = None
        if not (files := self._files()):
            return None
        with self._storage.read(path := files[-1][1]) as stream:
            file = pq.ParquetFile(stream)
            sizes = [file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)]
            if sum(sizes) < SMALL_FILE_BYTES and file.schema_arrow.equals(self.columns.schema):
                self._small_file = path
            return _last_row(file)

    def add(self, rows: pa.Table) -> None:
        """Takes the rows of whole blocks, in order."""
        times = rows["block_timestamp"].cast(pa.int64()).to_pylist()
        offset = 0
        for day, run in groupby(None if time is None else time // _DAY_MICROSECONDS for time in times):
            of_day = rows.slice(offset, len(list(run)))
            offset += len(of_day)
            self._draft_for(f"{self._folder}/date={_date(day)}/", _blocks(of_day.slice(0, 1))[0]).add(of_day)

    def stage_cut(self, block: int) -> None:
        """Prepares the removal of the rows from this block on. `publish` does it."""
        files = self._files()
        self._obsolete = [path for first, path in reversed(files) if first >= block]
        if kept := [path for first, path in files if first < block]:
            with self._storage.read(kept[-1]) as stream:
                file = pq.ParquetFile(stream)
                if _last_row(file).block_number >= block:
                    self._draft = self._copy(kept[-1], file, before=block)

    def close_draft(self) -> None:
        if draft := self._draft:
            draft.close()
            self._draft = None
            self._closed.append((draft.staged, draft.path))
            small = draft.size_bytes < SMALL_FILE_BYTES
            self._small_file, self.copied_bytes = (draft.path, draft.size_bytes) if small else (None, 0)

    def publish(self) -> None:
        """Call it after `close_draft`. If it is cut short, the folder still has whole blocks with no hole."""
        for path in self._obsolete:
            self._storage.delete(path)
        for staged, path in self._closed:
            self._storage.publish(staged, path)
        self._obsolete = []
        self._closed = []

    def abandon(self) -> None:
        """Deletes what was staged and not published."""
        if draft := self._draft:
            draft.pieces = []
            self.close_draft()
        for staged, _ in self._closed:
            self._storage.delete(staged)

    def _files(self) -> list[tuple[int, str]]:
        """With their first blocks, in order. Files that others have put there are left out."""
        matches = ((_FILE.fullmatch(path, len(self._folder)), path) for path in self._storage.files_under(self._folder))
        return sorted((int(match[1]), path) for match, path in matches if match)

    def _draft_for(self, day_folder: str, block: int) -> _Draft:
        draft = self._draft
        if draft and draft.path.startswith(day_folder) and draft.size_bytes < FULL_FILE_BYTES:
            return draft
        self.close_draft()
        reopened = None if draft else self._reopened(day_folder)
        self._draft = reopened or self._new(f"{day_folder}{block:012}{self._ending}")
        return self._draft

    def _reopened(self, day_folder: str) -> _Draft | None:
        if self._small_file and self._small_file.startswith(day_folder):
            with suppress(FileNotFoundError), self._storage.read(self._small_file) as stream:
                return self._copy(self._small_file, pq.ParquetFile(stream))
        return None

    def _copy(self, path: str, file: pq.ParquetFile, before: int | None = None) -> _Draft:
        draft = self._draft = self._new(path, file.schema_arrow)
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(COPIED_ROWS, row_groups=[group], use_threads=False):
                rows = pa.Table.from_batches([batch])
                if len(rows := rows if before is None else rows.slice(0, bisect_left(_blocks(rows), before))):
                    draft.add(rows if before is not None else rows.cast(self.columns.schema))
        return draft

    def _new(self, path: str, schema: pa.Schema | None = None) -> _Draft:
        staged, stream = self._storage.stage(self._folder)
        writer = pq.ParquetWriter(stream, schema or self.columns.schema, compression="zstd", compression_level=1)
        return _Draft(path, staged, stream, writer, [])


def _last_row(file: pq.ParquetFile) -> LastRow:
    rows = file.read_row_group(file.num_row_groups - 1, columns=list(LastRow._fields), use_threads=False)
    return LastRow(**rows.slice(len(rows) - 1).to_pylist()[0])


def _blocks(rows: pa.Table) -> list[int]:
    return rows["block_number"].to_pylist()  # type: ignore[return-value]


def _date(day: int | None) -> date:
    """A block whose time no calendar holds goes to the last day."""
    return date.max if day is None else date(1970, 1, 1) + timedelta(days=day)
