"""Merges the files under `include` into the project file's tree, before anything else is read.

An entry means the same in an included file as in the project file: it can use the project file's anchors, and its
relative paths start at the project file. So moving it changes no version, id or payment terms.
"""

import glob
import os
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rflow.errors import UserError
from rflow.expr.errors import choices, shorten
from rflow.schemas.project.loader.document import MAX_CHARACTERS, MAX_VALUES, Item, read_document
from rflow.schemas.project.loader.files import MAX_FILE_BYTES, read_text
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.problems import FileReport
from rflow.schemas.project.loader.shapes import ProjectShape

SECTIONS = (
    "networks",
    "contracts",
    "constants",
    "secrets",
    "lists",
    "labels",
    "channels",
    "signers",
    "workflows",
    "exports",
)
MAX_FILES = 10_000


def read_with_includes(text: str, report: FileReport, environ: Mapping[str, str]) -> Item:
    """Returns the project file's tree, with the entries of the included files added to its sections."""
    anchors: dict[str, Item] = {}
    root = read_document(text, report, anchors=anchors)
    if not isinstance(root.value, dict) or "include" not in root.value:
        return root
    merger = _Merger(root, len(text), report, anchors)
    patterns = Node.read(root.value["include"], "include", report, environ)
    earlier_mistakes = len(report.mistakes)
    paths = _included_paths(patterns)
    report.files_read += paths
    all_found = len(report.mistakes) == earlier_mistakes and not any(leaf.broken for leaf in patterns.leaves())
    all_read = [merger.add_file(path) for path in paths]
    if not all_found or not all(all_read):
        report.raise_mistakes()  # going on would report every name from a missing file as unknown
    return merger.merged()


def matching_files(project_file: Path, pattern: str) -> list[Path]:
    """Returns the files that one of `Project.include` matches now, in the order of their names."""
    found = glob.glob(os.path.expanduser(pattern.strip()), root_dir=project_file.parent, recursive=True)
    paths = [project_file.parent / name for name in sorted(found)]
    itself = os.path.realpath(project_file)
    return [path for path in paths if not os.path.isdir(path) and os.path.realpath(path) != itself]


def _included_paths(node: Node) -> list[Path]:
    """Each file comes once, however many patterns or links lead to it, and the project file never does."""
    paths: dict[str, Path] = {}
    for pattern in node.each():
        for path in pattern.attempt(partial(_matches, pattern)) or ():
            paths.setdefault(os.path.realpath(path), path)
    if len(paths) > MAX_FILES:
        raise node.report.fatal(node.item.line, f"include: matches more than the limit of {MAX_FILES:,} files")
    return list(paths.values())


def _matches(node: Node) -> list[Path]:
    """A pattern that matches nothing is a mistake, or a folder left out of a deploy would drop its workflows."""
    project_file = node.report.file
    pattern = os.path.expanduser(node.text.strip())
    if not pattern or "\0" in pattern:
        raise UserError("must be a path or a pattern, such as workflows/*.yaml")
    if os.path.isdir(project_file.parent / pattern):
        raise UserError(f"{node.shown} is a folder; write a pattern, such as workflows/*.yaml")
    if files := matching_files(project_file, pattern):
        return files
    raise UserError(f"{node.shown} matches no file to include; a relative path starts at the project file")


class _Merger:
    def __init__(self, root: Item, length: int, report: FileReport, anchors: dict[str, Item]) -> None:
        self._root = root
        self._report = report
        self._anchors = anchors
        self._added: dict[str, dict[str, Item]] = {section: {} for section in SECTIONS}
        self._length = length
        self._values = root.size
        self._characters = root.characters

    def add_file(self, path: Path) -> bool:
        """Returns whether the file could be read."""
        try:
            text = read_text(path)
        except UserError as mistake:
            self._report.add_mistake(None, str(mistake), path)
            return False
        document = read_document(text, self._report, path, ChainMap({}, self._anchors))
        self._count(path, len(text), document)
        if not isinstance(document.value, dict):
            self._mistake(document, "an included file must be a mapping of sections, such as `workflows:`")
            return False
        for key, item in document.value.items():
            if key in SECTIONS:
                self._add_section(key, item)
            elif not key.startswith("x-"):
                self._mistake(item, _misplaced(key, item))
        return True

    def merged(self) -> Item:
        sections = dict(self._root.value)
        for name, added in self._added.items():
            own = sections.get(name, Item(None, None))
            if added and (own.value is None or isinstance(own.value, dict)):
                sections[name] = own._replace(value=(own.value or {}) | added)
        return self._root._replace(value=sections)

    def _count(self, path: Path, length: int, document: Item) -> None:
        """The limits of one file apply to all the files together."""
        self._length += length
        self._values += document.size
        self._characters += document.characters
        totals = (
            (self._length, MAX_FILE_BYTES, "characters"),
            (self._characters, MAX_CHARACTERS, "characters, with aliases expanded"),
            (self._values, MAX_VALUES, "values, with aliases expanded"),
        )
        for amount, limit, unit in totals:
            if amount > limit:
                raise self._report.fatal(None, f"takes the project over the limit of {limit:,} {unit}", path)

    def _add_section(self, section: str, item: Item) -> None:
        if item.value is None:
            return
        if not isinstance(item.value, dict):
            return self._mistake(item, f"{section}: must be a mapping of names to values")
        own = self._root.value.get(section)
        added = self._added[section]
        defined = ChainMap(added, own.value if own and isinstance(own.value, dict) else {})
        for name, entry in item.value.items():
            if first := defined.get(name):
                self._mistake(entry, f"{section}.{shorten(name, 80)}: is also defined at {first.file}:{first.line}")
            else:
                added[name] = entry

    def _mistake(self, item: Item, message: str) -> None:
        self._report.add_mistake(item.line, message, item.file)


def _misplaced(key: str, item: Item) -> str:
    if key == "include":
        return "include: an included file cannot include others; list them in the project file"
    if key in ("trigger", "steps") or (isinstance(item.value, dict) and "trigger" in item.value):
        return f"{shorten(key, 80)}: write a workflow under `workflows:` and its name, as in the project file"
    if key in ProjectShape.keys:
        return f"{key}: can be set only in the project file"
    return f"unknown key `{shorten(key, 80)}`. {choices(key[:100], SECTIONS)}"
