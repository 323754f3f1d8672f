"""Contract ABIs: reading them, decoding logs and return data, and encoding calls."""

from rflow.schemas.abi.builtin import BUILTIN_ABIS, builtin_abi
from rflow.schemas.abi.contract import Abi
from rflow.schemas.abi.decoding import DecodeError
from rflow.schemas.abi.documents import parse_abi
from rflow.schemas.abi.entries import Event, Function
from rflow.schemas.abi.params import Kind, Param

__all__ = ["BUILTIN_ABIS", "Abi", "DecodeError", "Event", "Function", "Kind", "Param", "builtin_abi", "parse_abi"]
