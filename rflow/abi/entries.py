"""Events, functions and custom errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from eth_hash.auto import keccak

from rflow.abi.clean_logs import with_short_cut
from rflow.abi.decoding import Data, DecodeError, LogDecoder, log_decoder, tuple_reader
from rflow.abi.encoding import encode_all
from rflow.abi.params import IDENTIFIER, Param, brief, canonical_list, declared_list
from rflow.abi.values import members_from_user, typer
from rflow.errors import UserError

# A row of this many columns fits a Postgres page whatever its values are.
MAX_EVENT_ARGUMENTS = 256


@dataclass(frozen=True)
class AbiEntry:
    name: str
    inputs: tuple[Param, ...]

    def __post_init__(self) -> None:
        if not IDENTIFIER.fullmatch(self.name):
            raise UserError(f"it needs a name made of letters, digits, _ and $, not {brief(self.name)}")

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached plans are closures, which cannot be pickled.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def signature(self) -> str:
        return self.name + canonical_list(self.inputs)

    @cached_property
    def selector(self) -> bytes:
        return keccak(self.signature.encode())[:4]


@dataclass(frozen=True)
class UnusableEntry(AbiEntry):
    """An entry with a type that its ABI does not define. That is a mistake only once a project names the entry."""

    kind: str
    reason: str


@dataclass(frozen=True)
class Event(AbiEntry):
    """`overloaded` means that an event with another signature has the same name, letter case and underscores aside.

    `other_layouts` are the same event with other arguments indexed. Each has a number of topics of its own, and gives
    its arguments the names that they have here.
    """

    anonymous: bool = False
    overloaded: bool = False
    other_layouts: tuple["Event", ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.topic_count > 4:
            raise UserError(f"it would have {self.topic_count} topics, and a log has at most 4")
        if len(self.inputs) > MAX_EVENT_ARGUMENTS:
            raise UserError(f"it has {len(self.inputs)} arguments, over the limit of {MAX_EVENT_ARGUMENTS}")

    @cached_property
    def topic0(self) -> str:
        return "0x" + keccak(self.signature.encode()).hex()

    @cached_property
    def topic_count(self) -> int:
        return sum(param.indexed for param in self.inputs) + (not self.anonymous)

    @cached_property
    def topic_counts(self) -> frozenset[int]:
        return frozenset(layout.topic_count for layout in (self, *self.other_layouts))

    @cached_property
    def declaration(self) -> str:
        own = f"event {self.name}{declared_list(self.inputs)}{' anonymous' if self.anonymous else ''}"
        return "; ".join([own, *(layout.declaration for layout in self.other_layouts)])

    @cached_property
    def decode(self) -> LogDecoder:
        """`decode(topics, data)` gives the wire arguments and what was repaired, or raises `DecodeError`."""
        own = with_short_cut(self.inputs, log_decoder(self.inputs))
        if not self.other_layouts:
            return own
        others = {layout.topic_count: layout.decode for layout in self.other_layouts}
        return lambda topics, data: others.get(len(topics), own)(topics, data)

    @cached_property
    def typed(self) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        """`typed(wire_args)` gives a new dict in which numbers are numbers."""
        return typer(self.inputs)

    def coerce(self, user_args: object) -> dict[str, Any]:
        """Typed arguments from a fixture."""
        return members_from_user(self.inputs, user_args, self.name, partial=True)


@dataclass(frozen=True)
class Invocation(Event):
    """A call of one function or, without `of_function`, any call at all.

    It stands where an event would, so that whatever stores, types and exports logs does the same for transactions.
    """

    of_function: bool = True

    @cached_property
    def signature(self) -> str:
        """Never equal to an event's."""
        return f"function {self.name}{canonical_list(self.inputs)}" if self.of_function else self.name

    @cached_property
    def declaration(self) -> str:
        return f"function {self.name}{declared_list(self.inputs)}" if self.of_function else self.name

    @cached_property
    def selector(self) -> bytes:
        return Function(self.name, self.inputs).selector if self.of_function else b""

    @cached_property
    def prefix(self) -> str:
        """What the input of such a call begins with."""
        return "0x" + self.selector.hex()

    @cached_property
    def decode(self) -> LogDecoder:
        return with_short_cut(self.inputs, log_decoder(self.inputs, is_call=True))

    def decode_input(self, data: str) -> tuple[dict[str, Any], str | None]:
        """The wire arguments and what was repaired. Raises `DecodeError`."""
        return self.decode([self.prefix], "0x" + data[len(self.prefix) :]) if self.inputs else ({}, None)


ANY_CALL = Invocation("transaction", (), of_function=False)


@dataclass(frozen=True)
class Function(AbiEntry):
    outputs: tuple[Param, ...] = ()
    mutability: str = "nonpayable"
    outputs_named: bool = False

    def encode(self, args: Sequence[object]) -> bytes:
        checked = members_from_user(self.inputs, args, self.name, partial=False)
        return self.selector + encode_all((param, checked[param.name]) for param in self.inputs)

    def decode_output(self, data: bytes) -> Any:
        """No output is None and one is its value. Several are an object if all are named, else a list."""
        if self.outputs and not data:
            raise DecodeError(f"{self.signature} returned no data: is the contract at this address on this network?")
        try:
            outputs = typer(self.outputs)(_decode(self.outputs, data))
        except DecodeError as error:
            raise DecodeError(f"{self.signature} did not return {canonical_list(self.outputs)}: {error}") from None
        if len(outputs) <= 1:
            return next(iter(outputs.values()), None)
        return outputs if self.outputs_named else list(outputs.values())


@dataclass(frozen=True)
class CustomError(AbiEntry):
    def decode(self, data: bytes) -> dict[str, Any]:
        """The wire arguments that follow the selector."""
        return _decode(self.inputs, data[4:])


def _decode(params: Sequence[Param], data: bytes) -> dict[str, Any]:
    return tuple_reader(params)(Data("0x" + data.hex(), set()), 0)
