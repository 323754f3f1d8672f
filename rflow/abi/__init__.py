"""Contract ABIs: reading them, decoding logs and return data, and encoding calls."""

from rflow.abi.builtin import BUILTIN_ABIS, builtin_abi
from rflow.abi.contract import Abi
from rflow.abi.decoding import DecodeError
from rflow.abi.documents import parse_abi
from rflow.abi.entries import ANY_CALL, Event, Function, Invocation
from rflow.abi.params import AbiKind, Param

__all__ = [
    "ANY_CALL",
    "BUILTIN_ABIS",
    "Abi",
    "AbiKind",
    "DecodeError",
    "Event",
    "Function",
    "Invocation",
    "Param",
    "builtin_abi",
    "parse_abi",
]
