"""The `Web3` that a user's function can ask its context for."""

from collections.abc import Callable
from typing import Any, cast

from rflow.runtime.recursion import keep_recursion_limit

keep_recursion_limit()

try:
    from web3 import Web3
    from web3.middleware import ExtraDataToPOAMiddleware
    from web3.providers import BaseProvider
    from web3.types import RPCEndpoint, RPCResponse
except ImportError:
    raise ImportError("`context.web3` needs web3.py: pip install 'rflow[web3]'") from None

Ask = Callable[[str, Any], dict[str, Any]]  # from a method and its parameters to its `result` or `error`


class _Provider(BaseProvider):
    def __init__(self, ask: Ask) -> None:
        super().__init__()
        self._ask = ask

    def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        return cast(RPCResponse, {"jsonrpc": "2.0", "id": 1, **self._ask(method, params)})

    def is_connected(self, show_traceback: bool = False) -> bool:
        return "result" in self._ask("eth_chainId", [])


def web3_through(ask: Ask) -> Web3:
    web3 = Web3(_Provider(ask))
    web3.middleware_onion.inject(ExtraDataToPOAMiddleware, layer=0)  # or Polygon's and BNB Chain's blocks are refused
    return web3
