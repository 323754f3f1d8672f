"""Checks one mapping against its shape, one level at a time, so that a mistake hides none of the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import get_annotations
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from rflow.schemas.config import values
from rflow.schemas.config.nodes import Node
from rflow.schemas.config.problems import Skipped
from rflow.schemas.expr.errors import choices

T = TypeVar("T")

# The type only describes the key to editors. Its value is read from its node, by the code that knows its meaning.
Apart = Annotated[T, None]


@dataclass(frozen=True)
class Key:
    description: str
    required: bool
    default: Any = None
    alias: str | None = None  # how it is written, where that cannot be an attribute's name
    attribute: str = ""
    type: Any = None


def required(description: str) -> Any:
    return Key(description, required=True)


def optional(description: str, default: Any = None, alias: str | None = None) -> Any:
    return Key(description, False, default, alias)


class Section:
    """A wrong optional key takes its default. Reading a required key that is wrong or missing raises `Skipped`."""

    keys: ClassVar[dict[str, Key]] = {}

    def __init_subclass__(cls) -> None:
        cls.keys = {name: key for base in reversed(cls.mro()) for name, key in vars(base).get("keys", {}).items()}
        for attribute, type_ in get_annotations(cls).items():
            key = replace(getattr(cls, attribute), attribute=attribute, type=type_)
            cls.keys[key.alias or attribute] = key
            delattr(cls, attribute)

    @classmethod
    def at(cls, node: Node) -> Self:
        if not node.is_mapping and node.given:
            raise node.refuse(f"must be a mapping with the keys {', '.join(cls.keys)}, not {node.shown}")
        for name, child in node.entries().items():
            if name not in cls.keys:
                child.mistake(f"unknown key `{name[:100]}`. {choices(name[:100], cls.keys)}")
        section = cls()
        for name, key in cls.keys.items():
            section._take(key, node[name])
        return section

    def _take(self, key: Key, node: Node) -> None:
        if not key.required:
            setattr(self, key.attribute, key.default)
        elif not node.given:
            node.mistake(f"is required. {key.description}")
        if node.given and (parse := _parser(key.type)):
            with node.checking():
                setattr(self, key.attribute, parsed(node, parse))

    if not TYPE_CHECKING:

        def __getattr__(self, attribute):
            raise Skipped if attribute in self.keys else AttributeError(attribute)


def _parser(type_: Any) -> Callable[[str], Any] | None:
    if get_origin(type_) is Literal:
        return partial(values.word, words=get_args(type_))
    if get_origin(type_) is Annotated:
        spelling: values.Spelling | None = get_args(type_)[-1]
        return spelling.parse if spelling else None
    return _parser(get_args(type_)[0])  # X | None


def parsed(node: Node, parse: Callable[[str], T]) -> T:
    """A scalar, through one of the parsers in `values`."""
    text = node.require(lambda: node.text)
    try:
        return parse(text)
    except values.Expected as expected:
        raise node.refuse(expected.about(node.shown, text)) from None


def gathered(outer: Node, keys: tuple[str, ...]) -> Node:
    """`outer["event"]`, with those of its keys that were written beside it rather than in it."""
    event = outer["event"]
    if not event.is_mapping:
        return event
    beside = {key: child for key, child in outer.entries().items() if key in keys}
    for key in beside.keys() & event.entries().keys():
        beside[key].mistake("is also given inside `event`; keep one")
    return replace(event, children=beside | event.entries())


def stored_id(node: Node, name: str) -> str:
    """A stored definition keeps the value of `007` but not its spelling, and an id must read the same from there."""
    if not isinstance(node.item.value, str) and str(node.item.value) != name:
        node.mistake(f"put quotes around {node.shown}")
    return name


def only_key(node: Node, noun: str, keys: tuple[str, ...]) -> str:
    """Which of several kinds a mapping is."""
    found = [key for key in node.entries() if key in keys]
    if len(found) > 1:
        raise node.refuse(f"has {' and '.join(found)}, but {noun} takes only one of: {', '.join(keys)}")
    if not found:
        raise node.refuse(f"{noun} needs one of: {', '.join(keys)}")
    return found[0]


def named(node: Node, noun: str) -> dict[str, Node]:
    """A section whose keys end up in topics, run keys or table names."""
    entries = node.entries()
    for name, child in entries.items():
        if not values.NAME.fullmatch(name):
            child.mistake(f"the name of a {noun} must be {values.NAME_RULE}")
    return entries
