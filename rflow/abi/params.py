"""ABI types, and the rules that give every argument a valid type and a name of its own."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from rflow.errors import UserError
from rflow.suggestions import did_you_mean

MAX_NESTING = 32
MAX_FIXED_WORDS = 1 << 20

IDENTIFIER = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
MODIFIERS = frozenset({"indexed", "memory", "calldata", "storage", "payable"})

_BITS = range(8, 257, 8)
_ALIASES = {"uint": "uint256", "int": "int256", "byte": "bytes1", "fixed": "fixed128x18", "ufixed": "ufixed128x18"}
_TYPE = re.compile(r"([^\[\]]*)((?:\[(?:[1-9][0-9]{0,8})?\])*)")
_FIXED = re.compile(r"u?fixed([1-9][0-9]{0,2})x([1-9][0-9]?)")


class UndefinedType(UserError):
    """The name of a struct, an enum or a contract stands where an ABI type should."""


class AbiKind(Enum):
    UINT = "uint"
    INT = "int"
    UFIXED = "ufixed"
    FIXED = "fixed"
    ADDRESS = "address"
    BOOL = "bool"
    FIXED_BYTES = "fixed_bytes"  # bytes1 to bytes32, and function
    BYTES = "bytes"
    STRING = "string"
    ARRAY = "array"
    TUPLE = "tuple"


_KINDS_AND_BITS = {
    "address": (AbiKind.ADDRESS, 160),
    "bool": (AbiKind.BOOL, 8),
    "bytes": (AbiKind.BYTES, 0),
    "string": (AbiKind.STRING, 0),
    "tuple": (AbiKind.TUPLE, 0),
    "function": (AbiKind.FIXED_BYTES, 192),
    **{f"uint{bits}": (AbiKind.UINT, bits) for bits in _BITS},
    **{f"int{bits}": (AbiKind.INT, bits) for bits in _BITS},
    **{f"bytes{bits // 8}": (AbiKind.FIXED_BYTES, bits) for bits in _BITS},
}


@dataclass(frozen=True)
class Param:
    """An argument, an output or a member of a tuple. To walk its values start from `stored`, then follow `kind`."""

    name: str
    type: str
    components: tuple["Param", ...] = ()
    indexed: bool = False

    @cached_property
    def kind(self) -> AbiKind:
        return AbiKind.ARRAY if self.type.endswith("]") else _kind_and_bits(self.type)[0]

    @cached_property
    def bits(self) -> int:
        """The width of a one-word value."""
        return _kind_and_bits(self.type)[1]

    @property
    def decimals(self) -> int:
        return int(self.type.rpartition("x")[2]) if self.kind in (AbiKind.FIXED, AbiKind.UFIXED) else 0

    @property
    def signed(self) -> bool:
        return self.kind in (AbiKind.INT, AbiKind.FIXED)

    @cached_property
    def element(self) -> "Param":
        """The type of an array's items."""
        return Param(self.name, self.type[: self.type.rindex("[")], self.components)

    @property
    def length(self) -> int | None:
        """The size of an array, if it is fixed."""
        size = self.type[self.type.rindex("[") + 1 : -1]
        return int(size) if size else None

    @property
    def hashed(self) -> bool:
        """Whether a log holds only the hash of the value."""
        return self.indexed and self.kind in (AbiKind.BYTES, AbiKind.STRING, AbiKind.ARRAY, AbiKind.TUPLE)

    @property
    def stored(self) -> "Param":
        """The type of what a log holds: bytes32 for a hashed argument, otherwise this one."""
        return Param(self.name, "bytes32", indexed=True) if self.hashed else self

    @cached_property
    def dynamic(self) -> bool:
        if self.kind is AbiKind.ARRAY:
            return self.length is None or self.element.dynamic
        return self.kind in (AbiKind.BYTES, AbiKind.STRING) or any(member.dynamic for member in self.components)

    @cached_property
    def head_words(self) -> int:
        """The room taken in the enclosing tuple or array: the whole value, or one word for an offset."""
        if self.dynamic:
            return 1
        if self.kind is AbiKind.ARRAY:
            return (self.length or 0) * self.element.head_words
        return sum(member.head_words for member in self.components) or 1

    @cached_property
    def nesting(self) -> int:
        return self.type.count("[") + max((member.nesting + 1 for member in self.components), default=0)

    @property
    def canonical(self) -> str:
        """The type as a signature spells it, with tuples written out."""
        return self._spelled(canonical_list(self.components))

    @property
    def declaration(self) -> str:
        return f"{self._spelled(declared_list(self.components))}{' indexed' if self.indexed else ''} {self.name}"

    def _spelled(self, members: str) -> str:
        return self.type.replace("tuple", members)


def canonical_list(params: Iterable[Param]) -> str:
    return f"({','.join(param.canonical for param in params)})"


def declared_list(params: Iterable[Param]) -> str:
    return f"({', '.join(param.declaration for param in params)})"


def checked_param(name: str, type_text: str, components: Sequence[Param], indexed: bool) -> Param:
    """A parameter as an ABI wrote it, with aliases resolved and the limits enforced."""
    parts = _TYPE.fullmatch(type_text)
    if not parts:
        raise UserError(f"{brief(type_text)} is not an ABI type; arrays are written T[] or T[3], with a size from 1")
    base = _ALIASES.get(parts[1], parts[1])
    is_tuple = _kind_and_bits(base)[0] is AbiKind.TUPLE
    if is_tuple and not components:
        raise UserError("a tuple needs at least one component")
    param = Param(name, base + parts[2], named(components) if is_tuple else (), indexed)
    check_nesting(param.nesting)
    if param.head_words > MAX_FIXED_WORDS:
        raise UserError(f"{brief(type_text)} is over the limit of {MAX_FIXED_WORDS} words for a type of fixed size")
    return param


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UserError(f"tuples and arrays are nested deeper than the limit of {MAX_NESTING}")


def named(params: Sequence[Param]) -> tuple[Param, ...]:
    """Names a parameter by its position, as `arg0`, when its own name is missing, unusable or already taken."""
    free = {param.name for param in params if IDENTIFIER.fullmatch(param.name)} - MODIFIERS
    given = frozenset(free)
    result = []
    for position, param in enumerate(params):
        name = param.name if param.name in free else _unused(f"arg{position}", given)
        free.discard(name)
        result.append(replace(param, name=name))
    return tuple(result)


def brief(value: object) -> str:
    """Quotes a value for a message, shortened if it is long."""
    if isinstance(value, int) and value.bit_length() > 1024:
        return f"a number of {value.bit_length()} bits"
    return _BRIEF.repr(value)


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxlong = _BRIEF.maxother = 160


def _unused(name: str, taken: frozenset[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _kind_and_bits(base: str) -> tuple[AbiKind, int]:
    if base in _KINDS_AND_BITS:
        return _KINDS_AND_BITS[base]
    fixed = _FIXED.fullmatch(base)
    if fixed and int(fixed[1]) in _BITS and int(fixed[2]) <= 80:
        return (AbiKind.UFIXED if base.startswith("u") else AbiKind.FIXED), int(fixed[1])
    is_compilers_own = "." in base or base[:1].isupper() or base == "decimal"  # the last is from older Vyper
    raise (UndefinedType if is_compilers_own else UserError)(
        f"{brief(base)} is not an ABI type. Types are uintN, intN, address, bool, bytesN, bytes, string, "
        f"fixedMxN, ufixedMxN, function, tuples and arrays.{did_you_mean(base, _KINDS_AND_BITS)}"
    )
