"""Checks one mapping against its shape, one level at a time, so that a mistake hides none of the others."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from rflow.schemas.config import values
from rflow.schemas.config.nodes import Node
from rflow.schemas.config.problems import Skipped
from rflow.schemas.expr.errors import choices

T = TypeVar("T")

_APART = "read apart"
_UNREAD = object()

# The type only describes the key to editors. Its value is read from its node, by the code that knows its meaning.
Apart = Annotated[T, _APART]


class Section(BaseModel):
    """A wrong optional key takes its default. Reading a required key that is wrong or missing raises `Skipped`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def at(cls, node: Node) -> Self:
        fields = _fields(cls)
        if not node.is_mapping and node.given:
            raise node.refuse(f"must be a mapping with the keys {', '.join(fields)}, not {node.shown}")
        for key, child in node.entries().items():
            if key not in fields:
                child.mistake(f"unknown key `{key[:100]}`. {choices(key[:100], fields)}")
        required = [key for key, is_required in fields.items() if is_required]
        for key in required:
            if not node[key].given:
                node[key].mistake(f"is required. {cls.model_fields[key].description}")
        present = [key for key in node.entries() if key in fields and node[key].given]
        section = cls.model_validate({key: node[key] for key in (*required, *present)})
        for key in required:
            if section.__dict__[key] is _UNREAD:
                del section.__dict__[key]
        return section

    @field_validator("*", mode="wrap")
    @classmethod
    def _from_node(cls, node: Node, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        key = str(info.field_name)
        apart, words, fallback = _reading(cls, key)
        if node.given and not apart:
            with node.checking():
                return parsed(node, lambda text: values.word(text, words) if words else validate(text))
        return fallback

    if not TYPE_CHECKING:

        def __getattr__(self, key):
            if key in _fields(type(self)):
                raise Skipped
            return super().__getattr__(key)


@cache
def _fields(shape: type[Section]) -> dict[str, bool]:
    return {field.alias or key: field.is_required() for key, field in shape.model_fields.items()}


@cache
def _reading(shape: type[Section], key: str) -> tuple[bool, tuple[str, ...], Any]:
    field = shape.model_fields[key]
    words = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return _APART in field.metadata, words, _UNREAD if field.is_required() else field.default


def parsed(node: Node, parse: Callable[[str], T]) -> T:
    """A scalar, through one of the parsers in `values`."""
    text = node.require(lambda: node.text)
    try:
        return parse(text)
    except ValidationError as error:
        expected = error.errors()[0]["ctx"]["error"]
    except values.Expected as error:
        expected = error
    raise node.refuse(expected.about(node.shown, text))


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
