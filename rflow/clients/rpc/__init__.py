"""JSON-RPC to a network's nodes."""

from rflow.clients.rpc.client import Rpc
from rflow.clients.rpc.refusals import Action, Refusal, RpcError

__all__ = ["Action", "Refusal", "Rpc", "RpcError"]
