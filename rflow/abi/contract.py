"""A contract's ABI, and finding an entry by what a user calls it."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from rflow.abi.decoding import DecodeError
from rflow.abi.entries import AbiEntry, CustomError, Event, Function, Invocation, UnusableEntry
from rflow.abi.params import Param, brief
from rflow.abi.reading import read_entry
from rflow.errors import UserError
from rflow.suggestions import did_you_mean

E = TypeVar("E", bound=AbiEntry)

MAX_REASON_CHARACTERS = 500

_ERROR = CustomError("Error", (Param("message", "string"),))
_PANIC = CustomError("Panic", (Param("code", "uint256"),))
_PANICS = {
    0x01: "assertion failed",
    0x11: "arithmetic overflow or underflow",
    0x12: "division by zero",
    0x21: "invalid enum value",
    0x22: "corrupt byte array in storage",
    0x31: "pop from an empty array",
    0x32: "array index out of bounds",
    0x41: "out of memory",
    0x51: "call of an unset function variable",
}


@dataclass(frozen=True)
class Abi:
    events: tuple[Event, ...]
    functions: tuple[Function, ...]
    errors: tuple[CustomError, ...]
    unusable: tuple[UnusableEntry, ...] = ()

    @classmethod
    def of(cls, entries: Sequence[AbiEntry]) -> "Abi":
        """Keeps the first of repeated entries, which merged proxy and diamond ABIs are full of."""
        layouts: dict[tuple[str, bool], list[Event]] = {}
        for event in _distinct(entries, Event):
            layouts.setdefault((event.signature, event.anonymous), []).append(event)
        uses = Counter(_folded(alike[0].name) for alike in layouts.values())
        events = (event for alike in layouts.values() for event in _joined(alike))
        return cls(
            tuple(replace(event, overloaded=uses[_folded(event.name)] > 1) for event in events),
            _distinct(entries, Function),
            _distinct(entries, CustomError),
            tuple(entry for entry in entries if isinstance(entry, UnusableEntry)),
        )

    @classmethod
    def merged(cls, abis: Sequence["Abi"]) -> "Abi":
        entries: list[AbiEntry] = []
        for abi in abis:
            for event in abi.events:
                entries += [replace(event, other_layouts=()), *event.other_layouts]
            entries += [*abi.functions, *abi.errors, *abi.unusable]
        return cls.of(entries)

    def declares(self, noun: str, name_or_signature: str) -> bool:
        """Whether it has such an "event" or "function", even one that cannot be used."""
        entries: Sequence[AbiEntry] = self.events if noun == "event" else self.functions
        if "(" in name_or_signature:
            return _signature(name_or_signature) in (entry.signature for entry in entries)
        unusable = (entry for entry in self.unusable if entry.kind == noun)
        return name_or_signature.strip() in (entry.name for entry in (*entries, *unusable))

    def event(self, name_or_signature: str) -> Event:
        self._refuse_unusable("event", name_or_signature)
        found = _matching(self.events, name_or_signature, "event")
        if len(found) > 1 and len({event.signature for event in found}) == 1:
            raise UserError(
                f"the ABI declares {found[0].signature} with different indexed arguments, in ways that cannot be read "
                f"as one event. Give the contract an abi that lists only one of: "
                f"{'; '.join(event.declaration for event in found)}"
            )
        event = _only(found, "event")
        if event.anonymous:
            raise UserError(f"event {event.signature} is anonymous: its logs have no topic by which to find them")
        return event

    def function(self, name_or_signature: str, arity: int | None = None) -> Function:
        self._refuse_unusable("function", name_or_signature)
        found = _matching(self.functions, name_or_signature, "function")
        fitting = [function for function in found if arity in (None, len(function.inputs))]
        if not fitting:
            raise UserError(f"function {found[0].name} does not take {arity} arguments. The ABI has: {_listed(found)}")
        return _only(fitting, "function")

    def invocation(self, name_or_signature: str) -> Invocation:
        function = self.function(name_or_signature)
        namesakes = sum(_folded(other.name) == _folded(function.name) for other in self.functions)
        return Invocation(function.name, function.inputs, overloaded=namesakes > 1)

    def _refuse_unusable(self, noun: str, name: str) -> None:
        for entry in self.unusable:
            if (entry.kind, entry.name) == (noun, name.strip()):
                raise UserError(f"{noun} {entry.name} cannot be used: {entry.reason}")

    def revert_reason(self, data: bytes) -> str:
        """Describes revert data in one printable line of bounded length, since the contract chooses the text."""
        reason = self._reason(data)
        shown = "".join(char if char.isprintable() else "\ufffd" for char in reason[:MAX_REASON_CHARACTERS])
        return shown + ("..." if len(reason) > MAX_REASON_CHARACTERS else "")

    def _reason(self, data: bytes) -> str:
        for error in (_ERROR, _PANIC, *self.errors):
            if data.startswith(error.selector):
                with suppress(DecodeError):
                    return _described(error, data)
        return f"unknown error 0x{data.hex()}" if data else "no reason given"


def _described(error: CustomError, data: bytes) -> str:
    args = error.decode(data)
    if error is _ERROR:
        return args["message"] or "no reason given"
    if error is _PANIC:
        code = int(args["code"])
        return f"panic {code:#04x}: {_PANICS.get(code, 'unknown code')}"
    shown = (f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in args.items())
    return f"{error.name}({', '.join(shown)})"


def _distinct(entries: Sequence[AbiEntry], kind: type[E]) -> tuple[E, ...]:
    first: dict[object, E] = {}
    for entry in entries:
        if isinstance(entry, kind):
            first.setdefault((entry.signature, *(param.indexed for param in entry.inputs)), entry)
    return tuple(first.values())


def _joined(layouts: Sequence[Event]) -> Sequence[Event]:
    """Makes one event of the layouts of one signature, if a log's number of topics tells them apart.

    They stay apart if one holds only the hash of an argument whose value another holds.
    """
    first, *others = layouts
    hashes = {tuple(param.hashed for param in layout.inputs) for layout in layouts}
    if not others or len(hashes) > 1 or len({layout.topic_count for layout in layouts}) < len(layouts):
        return layouts

    def named_as_first(other: Event) -> Event:
        pairs = zip(first.inputs, other.inputs, strict=True)
        return Event(first.name, tuple(replace(own, indexed=its.indexed) for own, its in pairs), first.anonymous)

    return [replace(first, other_layouts=tuple(map(named_as_first, others)))]


def _folded(name: str) -> str:
    return name.lower().replace("_", "")


def _matching(entries: Sequence[E], wanted: str, noun: str) -> list[E]:
    by_signature = "(" in wanted
    key = _signature(wanted) if by_signature else wanted.strip()
    labels = [entry.signature if by_signature else entry.name for entry in entries]
    if key not in labels:
        choices = f"Its {noun}s are: {', '.join(dict.fromkeys(labels))}." if labels else f"It has no {noun}s."
        raise UserError(f"the ABI has no {noun} {brief(wanted)}. {choices}{did_you_mean(key, labels)}")
    return [entry for entry, label in zip(entries, labels, strict=True) if label == key]


def _signature(text: str) -> str:
    try:
        entry = read_entry(text if text.split()[0] in ("event", "function") else f"function {text}")
    except UserError as mistake:
        raise UserError(f"{brief(text)} is not a signature: {mistake}") from None
    if isinstance(entry, UnusableEntry):
        raise UserError(f"{brief(text)} is not a signature: {entry.reason}")
    return entry.signature if entry else text


def _only(found: Sequence[E], noun: str) -> E:
    if len(found) > 1:
        raise UserError(f"{noun} {found[0].name} is overloaded. Name it by one of its signatures: {_listed(found)}")
    return found[0]


def _listed(entries: Sequence[AbiEntry]) -> str:
    return ", ".join(entry.signature for entry in entries)
