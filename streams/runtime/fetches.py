"""Lets rflow's agents and exports take Kafka's record batches from aiokafka while they are still compressed.

aiokafka unpacks a whole fetch on its own thread, and copies each record into a larger one. Here a record is unpacked
only when it is about to be parsed, so a fetch that waits is small, and the two threads do not compete to run.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, Protocol

from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import CorruptRecordException

# A consumer with this as its value deserializer returns `Packed` in place of records. It must not read with
# `read_committed`, since aborted transactions are not left out.
STAY_PACKED = object()


class Record(Protocol):
    offset: int
    value: bytes | None


class Packed(NamedTuple):
    """One record batch. A broker sends it whole, so it may begin before `first_wanted`."""

    batch: Any
    first_wanted: int

    def records(self) -> Iterable[Record]:
        """It can be called only once."""
        records: Iterable[Record] = self.batch
        if self.batch.base_offset >= self.first_wanted:
            return records
        return (record for record in records if record.offset >= self.first_wanted)


def unpacked(fetch: Iterable[Packed]) -> Iterator[Record]:
    return chain.from_iterable(packed.records() for packed in fetch)


def _packed(fetched: Any) -> Iterator[Packed]:
    while fetched._records.has_next():
        batch = fetched._records.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException(f"Invalid CRC - {fetched._tp}")
        first_wanted = fetched.next_fetch_offset
        fetched.next_fetch_offset = max(first_wanted, batch.next_offset)
        if batch.next_offset > first_wanted and not batch.is_control_batch:
            yield Packed(batch, first_wanted)


_stock_unpack = PartitionRecords._unpack_records


def _unpack(fetched: Any) -> Any:
    return _packed(fetched) if fetched._value_deserializer is STAY_PACKED else _stock_unpack(fetched)


PartitionRecords._unpack_records = _unpack
