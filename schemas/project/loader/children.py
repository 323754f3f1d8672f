"""Reads a factory's `event` and `child`: which events announce a new contract, and where they have its address."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from rflow.abi import Abi, AbiKind, Event, Param
from rflow.errors import UserError
from rflow.expr.errors import choices
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.problems import Skipped

_CHILD_NAMES = ("pool", "pair", "child", "proxy", "instance")
_HOLD_AN_ADDRESS = ("bytes32", "uint160", "uint256")  # only where `child` names them
_POSITION = re.compile(r"\[(\d{1,9})\]")


def read_children(node: Node, abi: Abi) -> list[tuple[Event, str]]:
    """Each event with each of its paths to a child. A path counts for those of the events that have it."""
    if not node["event"].each():
        raise node["event"].refuse("needs at least one event") if node["event"].given else Skipped
    found = [item.attempt(partial(lambda name: abi.event(name.text), item)) for item in node["event"].each()]
    events = list(dict.fromkeys(map(needed, found)))
    if not node["child"].each():
        return [(event, _likely_child(event)) for event in events]
    paths = [needed(path) for path in [item.attempt(partial(_path, item, events)) for item in node["child"].each()]]
    pairs = [(event, path) for event in events for path in dict.fromkeys(paths) if _has(event, path)]
    for event in events:
        if not any(_has(event, path) for path in paths):
            raise node["child"].refuse(f"names no address of {event.name}. Its addresses: {_listed(event)}")
    return pairs


def _path(node: Node, events: Sequence[Event]) -> str:
    path = _POSITION.sub(lambda position: f".{int(position[1])}", node.text.strip())
    if not any(_has(event, path) for event in events):
        valid = [each for event in events for each in _address_paths(event.inputs)]
        names = " or ".join(event.name for event in events)
        raise UserError(f"unknown address argument of {names} {node.shown}. {choices(path[:100], valid)}")
    return path


def _has(event: Event, path: str) -> bool:
    """An array is followed by a position, or else stands for all its items."""
    param = Param("", "tuple", event.inputs)
    for step in path.split("."):
        if step.isdecimal() and param.kind is AbiKind.ARRAY and _is_position_in(param, step):
            param = param.element
        elif member := next((each for each in _item(param).components if each.name == step), None):
            param = member.stored
        else:
            return False
    item = _item(param)
    return item.kind is AbiKind.ADDRESS or (item.type.partition("[")[0] in _HOLD_AN_ADDRESS and not item.hashed)


def _is_position_in(array: Param, digits: str) -> bool:
    return len(digits) <= 9 and (array.length is None or int(digits) < array.length)


def _item(param: Param) -> Param:
    return _item(param.element) if param.kind is AbiKind.ARRAY else param


def _address_paths(params: Sequence[Param]) -> Iterator[str]:
    for param in params:
        if (item := _item(param.stored)).kind is AbiKind.ADDRESS:
            yield param.name
        yield from (f"{param.name}.{path}" for path in _address_paths(item.components))


def _listed(event: Event) -> str:
    return ", ".join(_address_paths(event.inputs)) or "none"


def _likely_child(event: Event) -> str:
    """An address that is an argument by itself goes before one in a tuple or an array."""
    plain = [param.name for param in event.inputs if param.kind is AbiKind.ADDRESS]
    for paths in (plain, list(_address_paths(event.inputs))):
        named = [path for path in paths if path.rpartition(".")[2].lower().strip("_") in _CHILD_NAMES]
        if len(likely := paths if len(paths) == 1 else named) == 1:
            return likely[0]
    raise UserError(
        f"`child` must say which argument of {event.name} is the new contract. Its addresses: {_listed(event)}"
    )
