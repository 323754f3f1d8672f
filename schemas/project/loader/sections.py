"""The base of the project file's pydantic models, and the wording of their errors at the right line.

Each mapping is validated by itself, one level at a time, so that a mistake hides none of the others.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError, core_schema

from rflow.errors import UserError
from rflow.expr.errors import choices
from rflow.schemas.project.loader import values
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.problems import Skipped

T = TypeVar("T")


class _ReadApart:
    """Accepts any value, and keeps the declared type for the editor schema."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.any_schema(metadata={"written_as": source})


_APART = _ReadApart()

# A nested mapping, an expression or a reference. The code that knows its meaning reads it from its node.
Apart = Annotated[T, _APART]


def required(description: str, alias: str | None = None) -> Any:
    return Field(description=description, alias=alias)


def optional(description: str, default: Any = None, alias: str | None = None) -> Any:
    return Field(default, description=description, alias=alias)


class Section(BaseModel):
    """A wrong optional key takes its default. Reading a required key that is wrong or missing raises `Skipped`."""

    model_config = ConfigDict(
        extra="forbid", defer_build=True, model_title_generator=lambda model: model.__name__.removesuffix("Shape")
    )

    keys: ClassVar[dict[str, FieldInfo]] = {}  # the fields, by the names that the file uses

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.keys = {field.alias or name: field for name, field in cls.model_fields.items()}

    @classmethod
    def at(cls, node: Node) -> Self:
        if not node.is_mapping and node.given:
            raise node.refuse(f"must be a mapping with the keys {', '.join(cls.keys)}, not {node.shown}")
        written = {name: child for name, child in node.entries().items() if child.given or name not in cls.keys}
        valid: dict[str, Any] = {}
        try:
            return cls.model_validate(written, context=valid)
        except ValidationError as invalid:
            for error in sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden"):
                cls._report(node, error)
        return cls.model_construct(**valid)

    @field_validator("*", mode="wrap")
    @classmethod
    def _from_node(cls, node: Node, validate: Callable[[str], Any], info: ValidationInfo) -> Any:
        """Validates a scalar's text. The context collects the valid values, for use when another key is wrong."""
        assert info.field_name
        assert info.context is not None
        field = cls.__pydantic_fields__[info.field_name]
        if _APART in field.metadata:
            return None
        try:
            text = node.text
        except (UserError, Skipped) as mistake:
            raise PydanticCustomError("not_text", "{reason}", {"reason": str(mistake)}) from None
        if get_origin(field.annotation) is Literal:
            text = values.word(text, get_args(field.annotation))
        info.context[info.field_name] = value = validate(text)
        return value

    @classmethod
    def _report(cls, node: Node, error: ErrorDetails) -> None:
        name = str(error["loc"][0]) if error["loc"] else ""
        child = node[name] if name else node
        cause = error.get("ctx", {}).get("error")
        if error["type"] == "extra_forbidden":
            error["input"].mistake(f"unknown key `{name[:100]}`. {choices(name[:100], cls.keys)}")
        elif error["type"] == "missing":
            child.mistake(f"is required. {cls.keys[name].description}")
        elif isinstance(cause, values.Expected):
            child.mistake(cause.about(child.shown, child.text))
        else:
            child.mistake(str(cause or error["msg"]))

    if not TYPE_CHECKING:

        def __getattr__(self, attribute):
            if attribute in self.__pydantic_fields__:
                raise Skipped
            return super().__getattr__(attribute)


def parsed(node: Node, parse: Callable[[str], T]) -> T:
    """A scalar, through one of the parsers in `values`."""
    text = node.require(lambda: node.text)
    try:
        return parse(text)
    except values.Expected as expected:
        raise node.refuse(expected.about(node.shown, text)) from None


def gathered(outer: Node, keys: tuple[str, ...]) -> Node:
    """The `event` or `transaction` of a mapping, with those of its keys that were written beside it."""
    kind = only_key(outer, "it", ("event", "transaction"))
    event = outer[kind]
    if kind == "event" and not event.given:
        raise event.refuse("is empty; give a `contract` and a `name`")
    if not event.is_mapping:
        return event
    beside = {key: child for key, child in outer.entries().items() if key in keys}
    for key in beside.keys() & event.entries().keys():
        beside[key].mistake(f"is also given inside `{kind}`; keep one")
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
