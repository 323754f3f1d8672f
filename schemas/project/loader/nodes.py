"""A value in the project file, with its variables expanded, and the methods that report a mistake at its line."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from rflow.errors import UserError
from rflow.expr.errors import choices, shorten
from rflow.schemas.project.loader import secrets
from rflow.schemas.project.loader.document import Item
from rflow.schemas.project.loader.environment import Expanded, expand
from rflow.schemas.project.loader.problems import FileProblem, FileReport, ProjectError, Skipped

T = TypeVar("T")

# A message never quotes a value under these keys. The kinds of channel and signer add theirs to the report.
_SECRET_KEYS = frozenset({"database", "rpc", "ws", "webhook", "url", "secret", "private_key", "password", "headers"})
# Nor does it quote a whole entry of these sections, or a key or URL that was pasted under the wrong key in one.
_SECRET_PLACE = re.compile(r"(?:signers|channels|networks)(?:\.[^.]*)?$|kafka\.sasl$")
_ONE_VARIABLE = re.compile(r"\$\{\w+\}")
_SERVICES = ("signers", "channels", "networks", "kafka")
_SECRET_LOOKING = re.compile(r"[0-9a-fA-F]{60}|://|@")
_URL = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]{0,30}://")  # may hold a key, under whatever key it was pasted


@dataclass(slots=True, eq=False)
class Node:
    item: Item
    path: str
    report: FileReport
    secret: bool = False
    children: "dict[str, Node] | list[Node] | None" = None
    expanded: Expanded | None = None
    broken: bool = False  # it could not be expanded, and the report says so

    @classmethod
    def read(
        cls, item: Item, path: str, report: FileReport, environ: Mapping[str, str], secret: bool = False
    ) -> "Node":
        node = cls(item, path, report, secret)
        if isinstance(item.value, dict):
            node.children = {
                key: cls.read(inner, node._below(key), report, environ, secret or node._hides(key))
                for key, inner in item.value.items()
                if path or not key.startswith("x-")
            }
        elif isinstance(item.value, list):
            inside = enumerate(item.value)
            node.children = [cls.read(inner, f"{path}[{place}]", report, environ, secret) for place, inner in inside]
        elif "${" in item.written:
            node.expanded = node.attempt(lambda: expand(item.written, environ))
            node.broken = node.expanded is None
            report.secrets.update(secrets.in_variables(node.expanded.values) if node.expanded else ())
        return node

    def _below(self, key: str) -> str:
        return f"{self.path}.{shorten(key, 80)}" if self.path else shorten(key, 80)

    def _hides(self, key: str) -> bool:
        if self.path in ("workflows", "contracts", "channels"):  # these keys are names, and may well be `slack`
            return False
        return key in _SECRET_KEYS or key in self.report.secret_keys or self._below(key) == "secrets"

    def __getitem__(self, key: str) -> "Node":
        """A key that is left out reads as null, at its parent's line."""
        found = self.children.get(key) if isinstance(self.children, dict) else None
        return found or Node(Item(None, self.item.line, file=self.item.file), self._below(key), self.report)

    @property
    def given(self) -> bool:
        return self.item.value is not None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.children, dict)

    def entries(self) -> "dict[str, Node]":
        if self.given and not self.is_mapping:
            self.mistake(f"must be a mapping of names to values, not {self.shown}")
        return self.children if isinstance(self.children, dict) else {}

    def each(self) -> "list[Node]":
        """The items of a list. A single value counts as a list of one."""
        return self.children if isinstance(self.children, list) else [self] if self.given else []

    def leaves(self) -> "Iterator[Node]":
        if self.children is None:
            yield self
        else:
            for child in self.children.values() if isinstance(self.children, dict) else self.children:
                yield from child.leaves()

    @property
    def text(self) -> str:
        """A scalar as it was spelled, so that `007` and `1e5` stay what they are."""
        if self.broken:
            raise Skipped
        if self.children is not None or not self.given:
            raise UserError(f"must be a single value, not {self.shown}")
        return self.expanded.text if self.expanded else self.item.written

    def data(self, *, template: bool = False) -> Any:
        if isinstance(self.children, dict):
            return {key: child.data(template=template) for key, child in self.children.items()}
        if isinstance(self.children, list):
            return [child.data(template=template) for child in self.children]
        if self.expanded:
            return self.expanded.template if template else self.expanded.text
        return self.item.value

    @property
    def shown(self) -> str:
        """The value as a message quotes it. One from the environment may be a secret, so its variable is shown."""
        if self.children is not None:
            return "a mapping" if self.is_mapping else "a list"
        if not self.given:
            return "an empty value"
        written = self.item.written
        pasted = _URL.match(written) or (self.path.startswith(_SERVICES) and _SECRET_LOOKING.search(written))
        if (self.secret or pasted or _SECRET_PLACE.match(self.path)) and not _ONE_VARIABLE.fullmatch(written):
            return "the value given (not shown, as it may be secret)"
        return f"{'the value of ' if self.expanded and self.expanded.values else ''}`{shorten(written, 100)}`"

    def mistake(self, message: str) -> None:
        if not self.broken:
            self.report.add_mistake(self.item.line, f"{self.path}: {message}" if self.path else message, self.item.file)

    def warn(self, message: str) -> None:
        file = self.item.file or self.report.file
        self.report.warnings.append(FileProblem(file, self.item.line, f"{self.path}: {message}"))

    def refuse(self, message: str) -> Skipped:
        self.mistake(message)
        return Skipped()

    @contextmanager
    def checking(self) -> Iterator[None]:
        """A mistake inside is reported here, and reading goes on after the block."""
        try:
            yield
        except ProjectError:
            raise
        except UserError as mistake:
            self.mistake(str(mistake))
        except Skipped:
            pass

    def attempt(self, build: Callable[[], T]) -> T | None:
        try:
            return build()
        except (UserError, Skipped):
            with self.checking():  # entered only after a failure, since it is too slow for each of 100,000 list items
                raise
        return None

    def require(self, build: Callable[[], T]) -> T:
        """Like `attempt`, but raises `Skipped` after a mistake, for a result that the caller cannot do without."""
        return needed(self.attempt(build))

    def choice(self, noun: str, valid: Collection[str]) -> str:
        """Reads a name that must be one of `valid`. A missing key has already been reported by its section."""
        if not self.given:
            is_item = self.path.endswith("]")
            raise self.refuse(f"is empty; give a {noun}, or remove the item") if is_item else Skipped
        if (name := self.require(lambda: self.text)) not in valid:
            raise self.refuse(f"unknown {noun} {self.shown}. {choices(name[:100], valid)}")
        return name


def needed(result: T | None) -> T:
    """Returns the result of `Node.attempt`, or raises `Skipped` if that reported a mistake."""
    if result is None:
        raise Skipped
    return result
