"""Subscriptions and logs for tests of an export's parts."""

from rflow.abi import parse_abi
from rflow.schemas.project.subscriptions import Purpose, Source, Subscription
from rflow.schemas.records import Log

ADDRESS = "0x" + "c0" * 20
DAY = 86_400


def subscription_to(*declarations, **settings):
    sources = tuple(Source("C", event, frozenset([ADDRESS])) for event in parse_abi(list(declarations)).events)
    return Subscription(Purpose.INDEX, "out", "eth", sources, "export", **settings)


def log_of(source, block, index=0, /, *, at=DAY, **args):
    """`at` is the block's time. Logs with different arguments have different ids."""
    event, tx_hash = source.event, f"0x{block:032x}{index:032x}"
    what = (f"1:{tx_hash}:{args}", "eth", 1, source.contract, event.name, event.signature, ADDRESS, args)
    return Log(*what, tx_hash, index, index, block, f"0x{block:064x}", at, 1)
