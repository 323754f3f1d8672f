"""The project file's JSON Schema. Only this module imports pydantic, which takes longer than reading a project."""

import operator
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from rflow.schemas.config.sections import Key, Section
from rflow.schemas.config.shapes import ProjectShape


class _AsWritten(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> dict[str, Any]:
        """An editor takes an unquoted address for a number."""
        return {"type": ["string", "number"]}

    def literal_schema(self, schema: Any) -> dict[str, Any]:
        """One of the words in any letter case, or a variable."""
        cased = ["".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in w) for w in schema["expected"]]
        spelled = {"type": "string", "pattern": rf"^({'|'.join(cased)})$|\$\{{"}
        return {"anyOf": [{"enum": schema["expected"]}, spelled]}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def editor_schema() -> dict[str, Any]:
    schema = _model(ProjectShape).model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "rflow.yaml", "patternProperties": {"^x-": {}}}


@cache
def _model(shape: type[Section]) -> type[BaseModel]:
    fields: dict[str, Any] = {key.attribute: _field(key) for key in shape.keys.values()}
    return create_model(shape.__name__.removesuffix("Shape"), __config__=ConfigDict(extra="forbid"), **fields)


def _field(key: Key) -> tuple[Any, Any]:
    field = Field(... if key.required else None, description=key.description, alias=key.alias)
    return _modelled(key.type) if key.required else _modelled(key.type) | None, field


def _modelled(type_: Any) -> Any:
    """The same type with a pydantic model for each shape."""
    origin, inner = get_origin(type_), get_args(type_)
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_modelled, inner))
    if origin in (list, dict):
        return origin[tuple(map(_modelled, inner))]
    if origin is Annotated and inner[-1] is None:
        return _modelled(inner[0])
    is_shape = isinstance(type_, type) and issubclass(type_, Section)
    return _model(type_) if is_shape else type_
