"""A recording, repeated in laps to make a long chain, and the answers that a node gives about it.

The first lap is the recording itself. In a later lap, every block and transaction hash begins with the lap's number, so
a hash tells where it belongs and nothing is stored per lap. The blocks before the recording are empty.
"""

from argparse import Namespace
from dataclasses import dataclass
from functools import cached_property, lru_cache

from msgspec import Raw
from msgspec.json import encode

from tests.bench import recordings
from tests.bench.recordings import Json

LAP_END = 10  # the characters of a hash that the lap replaces, with its 0x
NO_HASH = f"0x{0:064x}"
NO_ADDRESS = f"0x{0:040x}"
UNRECORDED_HEADER = (
    dict.fromkeys(("mixHash", "receiptsRoot", "sha3Uncles", "stateRoot", "transactionsRoot"), NO_HASH)
    | dict.fromkeys(("baseFeePerGas", "difficulty", "gasLimit", "gasUsed", "size"), "0x0")
    | {"extraData": "0x", "miner": NO_ADDRESS, "nonce": f"0x{0:016x}", "uncles": []}
)


class Refusal(Exception):
    """A JSON-RPC error's code and message."""


def in_lap(recorded_hash: str, lap: int) -> str:
    return f"0x{lap:08x}{recorded_hash[LAP_END:]}" if lap else recorded_hash


class Recorded:
    """One line of a recording. Where it lacks transactions and receipts, they are made up from its logs."""

    def __init__(self, line: Json) -> None:
        self.line = line

    @cached_property
    def transactions(self) -> list[Json]:
        if "transactions" in self.line:
            return self.line["transactions"]
        blank = dict.fromkeys(("gas", "gasPrice", "nonce", "r", "s", "type", "v", "value"), "0x0")
        blank |= {"from": NO_ADDRESS, "to": NO_ADDRESS, "input": "0x"}
        indexes = {log["transactionHash"]: log["transactionIndex"] for log in self.line["logs"]}
        return [blank | {"hash": tx_hash, "transactionIndex": index} for tx_hash, index in indexes.items()]

    @cached_property
    def receipts(self) -> list[Json]:
        return self.line.get("receipts") or [self._receipt(transaction) for transaction in self.transactions]

    @cached_property
    def traces(self) -> list[Raw]:
        return [Raw(encode(trace)) for trace in self.line.get("traces", ())]

    def _receipt(self, transaction: Json) -> Json:
        logs = [log for log in self.line["logs"] if log["transactionHash"] == transaction["hash"]]
        return (
            {name: transaction[name] for name in ("from", "to", "transactionIndex", "type")}
            | dict.fromkeys(("cumulativeGasUsed", "effectiveGasPrice", "gasUsed"), "0x0")
            | {"transactionHash": transaction["hash"], "status": "0x1", "contractAddress": None}
            | {"logs": logs, "logsBloom": recordings.bloom(logs)}
        )


@dataclass(frozen=True)
class Block:
    recorded: Recorded
    lap: int
    number: int
    timestamp: int

    @property
    def hash(self) -> str:
        return in_lap(self.recorded.line["hash"], self.lap)

    def adopt(self, item: Json) -> Json:
        """A recorded transaction, receipt or log as it stands in this block."""
        changes: Json = {"blockNumber": hex(self.number), "blockHash": self.hash}
        changes |= {name: in_lap(item[name], self.lap) for name in ("hash", "transactionHash") if name in item}
        if "logs" in item:
            changes["logs"] = [self.adopt(log) for log in item["logs"]]
        return item | changes

    def fill(self, template: bytes) -> bytes:
        return template % {
            b"number": b"0x%x" % self.number,
            b"hash": self.hash.encode(),
            b"time": b"0x%x" % self.timestamp,
            b"lap": b"0x%08x" % self.lap,
        }


def _hash_template(recorded_hash: str, later_lap: bool) -> str:
    return f"%(lap)b{recorded_hash[LAP_END:]}" if later_lap else recorded_hash


@lru_cache(4096)
def _hashes_template(recorded: Recorded, later_lap: bool) -> bytes:
    return encode([_hash_template(transaction["hash"], later_lap) for transaction in recorded.transactions])


@lru_cache(4096)
def _logs_template(
    recorded: Recorded, later_lap: bool, timestamps: bool, addresses: frozenset[str], topics: tuple[frozenset[str], ...]
) -> tuple[int, bytes]:
    """How many logs match, and their JSON. It is encoded once for all laps, which is what keeps the node cheap."""
    place = {"blockNumber": "%(number)b", "blockHash": "%(hash)b"} | (
        {"blockTimestamp": "%(time)b"} if timestamps else {}
    )
    logs = [
        log | place | {"transactionHash": _hash_template(log["transactionHash"], later_lap)}
        for log in recorded.line["logs"]
        if (not addresses or log["address"] in addresses)
        and all(not wanted or wanted.intersection(log["topics"][at : at + 1]) for at, wanted in enumerate(topics))
    ]
    return len(logs), encode(logs)[1:-1]


def _choices(value: str | list[str] | None) -> frozenset[str]:
    return frozenset(each.lower() for each in ([value] if isinstance(value, str) else value or []) if each)


class ReplayChain:
    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._lap = [Recorded(line) for line in recordings.read(options.recording)]
        orphans = map(Recorded, recordings.read(f"{options.recording}.orphans") if options.timeline else [])
        self._by_tail = {each.line["hash"][LAP_END:]: each for each in (*self._lap, *orphans)}
        start, end = self._lap[0].line, self._lap[-1].line
        self.first = int(start["number"], 16)
        self.last = self.first + options.laps * len(self._lap) - 1
        self._began_at = int(start["timestamp"], 16)
        self._lap_seconds = int(end["timestamp"], 16) - self._began_at + 12
        self._heads: range | list[str] = range(options.head or self.first, self.last + 1)
        if options.timeline:
            rows = recordings.read(f"{options.recording}.timeline")
            hashes = [row.get("hash", "") for row in rows if row.get("method") == "eth_getBlockByNumber"]
            self._heads = [each for each in hashes if each[LAP_END:] in self._by_tail]
        self._step = 0
        self.advance(0 if options.timeline or options.head or options.block_time else len(self._heads))

    def advance(self, steps: int = 1) -> Json:
        self._step = min(self._step + steps, len(self._heads) - 1)
        head = self._heads[self._step]
        self.head = block = self._canonical(head) if isinstance(head, int) else self._by_hash(head)
        self._fork = {}  # the orphaned blocks that are on the chain for now, by number
        while block and block.hash != self._canonical(block.number).hash:
            self._fork[block.number] = block
            block = self._by_hash(block.recorded.line["parentHash"])
        return {"number": self.head.number, "hash": self.head.hash, "done": self._step == len(self._heads) - 1}

    def header(self, name: str, full: bool = False) -> Json | None:
        if not (block := self._find(name)):
            return None
        line = block.recorded.line
        if full:
            transactions = [block.adopt(each) for each in block.recorded.transactions]
        else:
            transactions = Raw(block.fill(_hashes_template(block.recorded, block.lap > 0)))
        return UNRECORDED_HEADER | {
            "number": hex(block.number),
            "hash": block.hash,
            "parentHash": self._canonical(block.number - 1).hash if block.lap else line["parentHash"],
            "timestamp": hex(block.timestamp),
            "logsBloom": line["logsBloom"],
            "transactions": transactions,
        }

    def logs(self, query: Json) -> Raw:
        addresses, topics = _choices(query.get("address")), tuple(map(_choices, query.get("topics") or []))
        total, found = 0, []
        for block in self._blocks_of(query):
            count, template = _logs_template(
                block.recorded, block.lap > 0, self._options.log_timestamps, addresses, topics
            )
            total += count
            if total > self._options.max_logs:
                raise Refusal(-32005, f"query returned more than {self._options.max_logs} results")
            if count:
                found.append(block.fill(template))
        return Raw(b"[%b]" % b",".join(found))

    def receipts(self, name: str) -> list[Json] | None:
        block = self._find(name)
        return block and [block.adopt(receipt) for receipt in block.recorded.receipts]

    @property
    def has_traces(self) -> bool:
        return "traces" in self._lap[0].line

    def traces(self, name: str, _options: Json) -> list[Json]:
        if not (block := self._find(name)):
            raise Refusal(-32000, f"block {name} not found")
        pairs = zip(block.recorded.transactions, block.recorded.traces, strict=True)
        return [{"txHash": in_lap(sent["hash"], block.lap), "result": trace} for sent, trace in pairs]

    def of_transaction(self, part: str, tx_hash: str) -> Json | None:
        """`part` is "transactions" or "receipts"."""
        for recorded in self._lap:
            for at, transaction in enumerate(recorded.transactions):
                if transaction["hash"][LAP_END:] == tx_hash[LAP_END:]:
                    block = self._placed(recorded, 0 if transaction["hash"] == tx_hash else int(tx_hash[:LAP_END], 16))
                    return block.adopt(getattr(recorded, part)[at]) if block.number <= self.head.number else None
        return None

    def _blocks_of(self, query: Json) -> list[Block]:
        if "blockHash" in query:
            if not (block := self._by_hash(query["blockHash"])):
                raise Refusal(-32000, "unknown block")
            return [block]
        first, last = self._number(query.get("fromBlock", "latest")), self._number(query.get("toBlock", "latest"))
        if first > last:
            raise Refusal(-32602, "invalid block range params")
        if last > self.head.number:
            raise Refusal(-32602, "block range extends beyond current head block")
        if last - first + 1 > self._options.max_range:
            raise Refusal(-32000, f"exceed maximum block range: {self._options.max_range}")
        return [self._fork.get(number) or self._canonical(number) for number in range(max(first, self.first), last + 1)]

    def _find(self, name: str) -> Block | None:
        """By hash, number or tag."""
        if len(name) == len(NO_HASH):
            return self._by_hash(name)
        number = self._number(name)
        return self._fork.get(number) or self._canonical(number) if number <= self.head.number else None

    def _number(self, tag: str) -> int:
        if tag in ("safe", "finalized"):
            return self.head.number - self._options.finalized_depth
        if tag in ("latest", "pending"):
            return self.head.number
        return 0 if tag == "earliest" else int(tag, 16)

    def _by_hash(self, block_hash: str) -> Block | None:
        if recorded := self._by_tail.get(block_hash[LAP_END:]):
            block = self._placed(recorded, 0 if recorded.line["hash"] == block_hash else int(block_hash[:LAP_END], 16))
            return block if block.number <= self.last else None
        number = self.first - 1 if block_hash == self._empty_hash(self.first - 1) else int(block_hash, 16) - 1
        return self._canonical(number) if 0 <= number < self.first else None

    def _canonical(self, number: int) -> Block:
        if number >= self.first:
            lap, at = divmod(number - self.first, len(self._lap))
            return self._placed(self._lap[at], lap)
        hashes = {"hash": self._empty_hash(number), "parentHash": self._empty_hash(number - 1)}
        empty = Recorded(hashes | {"logsBloom": recordings.bloom([]), "logs": []})
        return Block(empty, 0, number, max(0, self._began_at - 12 * (self.first - number)))

    def _empty_hash(self, number: int) -> str:
        return self._lap[0].line["parentHash"] if number == self.first - 1 else f"0x{number + 1:064x}"

    def _placed(self, recorded: Recorded, lap: int) -> Block:
        number = int(recorded.line["number"], 16) + lap * len(self._lap)
        return Block(recorded, lap, number, int(recorded.line["timestamp"], 16) + lap * self._lap_seconds)
