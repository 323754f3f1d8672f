"""The blocks that the replay node serves: a recording of a real chain, or a generated stand-in for the mainnet one.

The recordings are kept beside the repository, not in it. Each line of one holds a block and its logs.
"""

import gzip
import json
import random
from functools import cache
from pathlib import Path
from typing import Any

from eth_hash.auto import keccak

Json = dict[str, Any]

CHAIN = Path(__file__).resolve().parents[3] / "shared" / "chain"
MAINNET = "ethereum-17686110-17686132"
TRACED = "ethereum-16899757-16899757.full"  # one block with its transactions, receipts and traces
GENERATED = "ethereum-generated"
FIRST_BLOCK = 17_686_110
LAP_BLOCKS = 23
TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
APPROVAL = "0x8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925"
TOKENS = {
    "USDC": "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48",
    "USDT": "0xdac17f958d2ee523a2206206994597c13d831ec7",
    "WETH": "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2",
}

# The generated blocks have the mainnet recording's totals, so a test expects the same figures of both.
LOGS = 9_807
TOKEN_TRANSFERS = 2_356
USDC_SUM = 128_161_156_659_586
USDC_BANDS = ((360, 1, 20_000), (50, 100_001, 900_000), (21, 1_000_001, 4_000_000))  # count, least and most dollars


def mainnet() -> str:
    """The name of the mainnet recording where it is present, and of its stand-in otherwise."""
    return MAINNET if (CHAIN / f"{MAINNET}.jsonl.gz").exists() else GENERATED


@cache
def read(name: str) -> list[Json]:
    if name == GENERATED:
        return generate(seed=1)
    with gzip.open(CHAIN / f"{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def generate(seed: int) -> list[Json]:
    rng = random.Random(seed)

    def random_hex(size: int) -> str:
        return f"0x{rng.randbytes(size).hex()}"

    events = _events(rng)
    accounts = [f"0x{rng.getrandbits(160):064x}" for _ in range(3_000)]
    blocks, parent = [], random_hex(32)
    for at in range(LAP_BLOCKS):
        number, block_hash = hex(FIRST_BLOCK + at), random_hex(32)
        logs, transactions = [], [random_hex(32)]
        for address, topic, value in events[at::LAP_BLOCKS]:
            logs.append(
                {
                    "address": address,
                    "topics": [topic, *rng.sample(accounts, 2)],
                    "data": f"0x{value:064x}",
                    "blockNumber": number,
                    "blockHash": block_hash,
                    "transactionHash": transactions[-1],
                    "transactionIndex": hex(len(transactions) - 1),
                    "logIndex": hex(len(logs)),
                    "removed": False,
                }
            )
            if rng.random() < 0.3:
                transactions.append(random_hex(32))
        header = {"number": number, "hash": block_hash, "parentHash": parent, "timestamp": hex(1_689_269_891 + 12 * at)}
        blocks.append(header | {"logsBloom": bloom(logs), "logs": logs})
        parent = block_hash
    return blocks


def _events(rng: random.Random) -> list[tuple[str, str, int]]:
    """Each log's contract, first topic and value."""
    usdc = [rng.randrange(least * 10**6, most * 10**6) for count, least, most in USDC_BANDS for _ in range(count)]
    usdc.append(USDC_SUM - sum(usdc))
    events = [(TOKENS["USDC"], TRANSFER, value) for value in usdc]
    while len(events) < TOKEN_TRANSFERS:
        token, bits = ("USDT", 36) if rng.random() < 0.3 else ("WETH", 62)
        events.append((TOKENS[token], TRANSFER, rng.getrandbits(bits)))
    events += [(f"0x{rng.getrandbits(160):040x}", TRANSFER, rng.getrandbits(70))] * 2  # a quiet token
    others = [f"0x{rng.getrandbits(160):040x}" for _ in range(400)]
    while len(events) < LOGS:
        events.append((rng.choice(others), rng.choice((TRANSFER, APPROVAL)), rng.getrandbits(80)))
    rng.shuffle(events)
    return events


def bloom(logs: list[Json]) -> str:
    bits = 0
    for log in logs:
        for item in (log["address"], *log["topics"]):
            bits |= _bloom_bits(item)
    return f"0x{bits:0512x}"


@cache
def _bloom_bits(item: str) -> int:
    digest = keccak(bytes.fromhex(item[2:]))
    return sum({1 << int.from_bytes(digest[at : at + 2]) % 2048 for at in (0, 2, 4)})
