"""Asks each endpoint of a network by itself how far it has come."""

from dataclasses import replace
from typing import Any

from rflow.clients.rpc import Rpc
from rflow.clients.rpc.staleness import is_simulator, sync_target
from rflow.errors import PermanentError, TransientError
from rflow.indexer.adapters.bodies import Header
from rflow.indexer.follow.present import HeadReport
from rflow.runtime.tasks import together, within
from rflow.schemas.masking.redaction import host_of
from rflow.schemas.project import Network

SURVEY_SECONDS = 10.0


async def survey(network: Network) -> list[HeadReport]:
    """An endpoint that gives no head is left out."""
    reports = await together(_report_in_time(replace(network, rpc=(url,))) for url in network.rpc)
    return [report for report in reports if report]


async def _report_in_time(network: Network) -> HeadReport | None:
    try:
        return await within(SURVEY_SECONDS, _report(network))
    except (PermanentError, TransientError, TimeoutError):
        return None


async def _report(network: Network) -> HeadReport | None:
    """The head is read last, so that a node which finishes syncing meanwhile is not believed about its old one."""
    async with Rpc(network) as rpc:
        progress, client = await together(_if_served(rpc, name) for name in ("eth_syncing", "web3_clientVersion"))
        if (header := await rpc.call("eth_getBlockByNumber", "latest", False, into=Header | None)) is None:
            return None
    syncing = progress is True or isinstance(progress, dict)
    simulated = is_simulator(client)
    return HeadReport(host_of(network.rpc[0]), header.block, syncing, sync_target(progress), simulated)


async def _if_served(rpc: Rpc, method: str) -> Any:
    """Providers refuse these methods in many ways, some of which look like an outage. The clock then decides alone."""
    try:
        return await within(SURVEY_SECONDS / 4, rpc.call(method))
    except (PermanentError, TransientError, TimeoutError):
        return None
