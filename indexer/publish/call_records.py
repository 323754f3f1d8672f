"""Turns a block's wanted calls into records, and puts them among those of its logs. No I/O."""

from collections.abc import Iterator, Sequence

from rflow.abi import DecodeError
from rflow.indexer.calls import ChainCall
from rflow.indexer.chain import Block, NodeLog
from rflow.indexer.fetch.transactions import BlockCalls
from rflow.schemas.keys import ZERO_ADDRESS
from rflow.schemas.project import Network
from rflow.schemas.project.subscriptions import CallSource, Source, by_record
from rflow.schemas.records import Log, RawLog, Transaction, Tx, Undecoded

UNLISTED_TX = Tx(ZERO_ADDRESS, None, "0", None)  # of a system log whose transaction is not in its block


def with_calls(
    network: Network,
    epoch: int,
    sources: Sequence[Source],
    found: BlockCalls,
    logs: Sequence[NodeLog],
    records: list[Log | Undecoded],
) -> list[Log | Undecoded]:
    """Gives the logs' `records` their `tx` where a source asks for it. A transaction's calls go before its logs."""
    needing = {(source.contract, source.event.signature) for source in sources if source.with_tx}
    for record in records if needing else ():
        if isinstance(record, Log) and (record.contract, record.signature) in needing:
            record.tx = found.txs.get(record.tx_hash, UNLISTED_TX)
    if not found.calls:
        return records
    places = {log.transaction_hash.lower(): int(log.transaction_index, 16) for log in logs}
    places |= {call.tx_hash: call.tx_index for call, _ in found.calls}
    of_calls = [
        each for call, wanting in found.calls for each in call_records(network, epoch, found.block, call, wanting)
    ]
    return sorted([*of_calls, *records], key=lambda record: places[record.tx_hash])


def call_records(
    network: Network, epoch: int, block: Block, call: ChainCall, wanting: Sequence[CallSource]
) -> Iterator[Transaction | Undecoded]:
    for sources in by_record(wanting):
        entry = sources[0].event
        names = network.name, network.chain_id, sources[0].contract, entry.name, entry.signature
        what = call.id(network.chain_id, block.number), *names, call.address
        try:
            args, flaw = entry.decode_input(call.input)
        except DecodeError as error:
            place = call.tx_hash, call.index, block.number, block.hash, block.timestamp, epoch
            yield Undecoded(*what, *place, str(error), RawLog([], call.input))
            continue
        yield Transaction(
            *what,
            args,
            call.tx_hash,
            call.tx_index,
            block_number=block.number,
            block_hash=block.hash,
            block_timestamp=block.timestamp,
            epoch=epoch,
            flaw=flaw,
            raw=RawLog([], call.input) if flaw else None,
            tx=call.tx,
            log_index=call.index,
            sender=call.sender,
            to=call.to,
            value=str(call.value),
            status=call.status,
            gas_used=call.gas_used,
            selector=call.selector,
            call_type=call.call_type,
            sources=[source.id for source in sources],
        )
