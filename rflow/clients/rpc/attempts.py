"""One call's way through the endpoints: which to try next, what a refusal changes, and when to give up. No I/O."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from rflow.clients.rpc.endpoint import Endpoint
from rflow.clients.rpc.refusals import FINALITY_TAGS, Action, Misconfigured, RpcError
from rflow.errors import RflowError, TransientError
from rflow.schemas.masking.redaction import printable

OUTAGE_PATIENCE_SECONDS = 2.0
RATE_LIMIT_PATIENCE_SECONDS = 30.0
BACK_OFFS_BEFORE_SHRINKING = 2


@dataclass
class CallAttempts:
    """What one call has met so far."""

    began: float = field(default_factory=time.monotonic)
    patience_seconds: float = OUTAGE_PATIENCE_SECONDS
    back_offs: int = 0
    tried: set[Endpoint] = field(default_factory=set)
    doubted: set[Endpoint] = field(default_factory=set)  # they get a second try, after the others
    refused: dict[Endpoint, RpcError] = field(default_factory=dict)

    def choose(self, network: str, endpoints: Sequence[Endpoint], now: float) -> Endpoint:
        """The one to try next, which may still be resting. Raises if none is worth waiting for."""
        usable = [endpoint for endpoint in endpoints if endpoint not in self.refused]
        if not usable:
            raise _final(list(self.refused.values()))
        endpoint = min(usable, key=lambda one: (max(one.rests_until, now), one in self.tried))
        ready_at = max(endpoint.rests_until, now)
        patience = self.patience_seconds if endpoint in self.tried else RATE_LIMIT_PATIENCE_SECONDS
        if ready_at > self.began + patience and (endpoint in self.tried or ready_at > now):
            raise TransientError(f"network {network} is unavailable: {'; '.join(map(self._trouble_at, endpoints))}")
        return endpoint

    def absorb(self, error: RpcError, params: Sequence[object], endpoint: Endpoint) -> None:
        """Raises the error unless waiting or another endpoint may cure it."""
        match error.refusal.action:
            case Action.BACK_OFF:
                if endpoint.rate_limited:
                    self.patience_seconds = RATE_LIMIT_PATIENCE_SECONDS
            case Action.BACK_OFF_THEN_SHRINK | Action.BACK_OFF_THEN_SHRINK_THEN_FAIL:
                self.back_offs += 1
                self.patience_seconds = RATE_LIMIT_PATIENCE_SECONDS
                if self.back_offs > BACK_OFFS_BEFORE_SHRINKING:
                    raise error
            case action if endpoint not in self.doubted and _deserves_second_try(action, params):
                self.doubted.add(endpoint)
                endpoint.trouble = error.message
            case Action.FAIL | Action.FAILOVER_OR_FAIL | Action.RETRY_SAME_RANGE:
                self.refused[endpoint] = error
            case _ if error.refusal.transient or error.method == "eth_chainId":
                self.refused[endpoint] = error
            case _:
                raise error

    def _trouble_at(self, endpoint: Endpoint) -> str:
        trouble = self.refused[endpoint].message if endpoint in self.refused else endpoint.trouble
        return f"{endpoint.host}: {printable(trouble[:200])}"


def _deserves_second_try(action: Action, params: Sequence[object]) -> bool:
    """Behind one URL, the next request may reach a backend that works, or that has the tag."""
    tagged = any(param in FINALITY_TAGS for param in params)
    return action is Action.UNKNOWN or (tagged and action is Action.FAILOVER_OR_FAIL)


def _final(errors: list[RpcError]) -> RflowError:
    """The refusal that leaves most hope: one endpoint's lag matters more than another's pruning.

    A refused key is no matter for the caller to handle, and neither is an endpoint without a chain id.
    """
    for error in sorted(
        errors, key=lambda one: (one.refusal.action is Action.FAILOVER_OR_FAIL, not one.refusal.transient)
    ):
        if error.refusal.action is not Action.FAIL and error.method != "eth_chainId":
            return error
    if any(error.refusal.transient for error in errors):
        return TransientError(str(errors[0]))
    return Misconfigured(f"{errors[0]}. Check the URL and its key")
