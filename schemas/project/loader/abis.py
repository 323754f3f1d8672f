"""A contract's `abi`: built-in ABIs, files and signatures, alone or in a list."""

import json
import os
from functools import partial
from pathlib import Path

from rflow.abi import BUILTIN_ABIS, Abi, builtin_abi, parse_abi
from rflow.abi.scripts import SCRIPT_SUFFIXES, script_document
from rflow.abi.signatures import is_definition, statements
from rflow.errors import UserError
from rflow.expr.errors import choices
from rflow.schemas.project.loader.files import path_at, read_text
from rflow.schemas.project.loader.nodes import Node, needed


class AbiReader:
    """Reads each file once, however many contracts name it."""

    def __init__(self) -> None:
        self._documents: dict[Path, object] = {}
        self._abis: dict[tuple[Path, str], Abi] = {}

    def read(self, node: Node, contract: str) -> Abi:
        if node.is_mapping:
            return parse_abi(node.data(), contract)
        items = node.each()
        written = {item: None for item in items if _is_written_out(item)}
        parts = [item.attempt(partial(self._named, item, contract)) for item in items if item not in written]
        if written:  # all signatures are read together, since one may use a struct that another defines
            parts.insert(items.index(next(iter(written))), parse_abi([item.data() for item in written]))
        abis = [needed(part) for part in parts]
        return abis[0] if len(abis) == 1 else Abi.merged(abis)

    def _named(self, node: Node, contract: str) -> Abi:
        if node.text.lstrip().startswith(("[", "{")):
            return parse_abi(node.text, contract)
        if builtin := builtin_abi(node.text.strip()):
            return builtin
        if not (found := _file_at(node)):
            raise UserError(
                f"{node.shown} is neither a file nor a built-in ABI. {choices(node.text[:100], BUILTIN_ABIS)}"
            )
        path, chosen = found
        if path not in self._documents:
            node.report.files_read.append(path)
            self._documents[path] = _document(path)
        document = self._documents[path]
        holds_one = isinstance(document, list) or (isinstance(document, dict) and "abi" in document)
        key = path, "" if holds_one else chosen or contract
        try:
            if key not in self._abis:
                self._abis[key] = parse_abi(document, key[1], strict=bool(chosen))
        except UserError as mistake:
            raise UserError(f"in {path.name}: {mistake}") from None
        return self._abis[key]


def _is_written_out(item: Node) -> bool:
    """Whether it is a JSON entry or a signature, and not the name of something."""
    if item.children is not None or not item.given:
        return True
    if item.text.lstrip().startswith(("[", "{")):
        return False
    return ("(" in item.text or any(map(is_definition, statements(item.text)))) and not _file_at(item)


def _file_at(node: Node) -> tuple[Path, str] | None:
    """The path, and the name after a `#`, which chooses one of the file's contracts."""
    if os.path.isfile(path := path_at(node)):
        return path, ""
    file, _, chosen = str(path).rpartition("#")
    return (Path(file), chosen) if os.path.isfile(file) else None


def _document(path: Path) -> object:
    text = read_text(path)
    if path.suffix.lower() == ".txt" and not text.lstrip().startswith(("[", "{")):
        return [text]
    try:
        return script_document(text) if path.suffix.lower() in SCRIPT_SUFFIXES else json.loads(text)
    except UserError as mistake:
        raise UserError(f"in {path.name}: {mistake}") from None
    except json.JSONDecodeError as error:
        found = repr(error.doc[max(0, error.pos - 10) : error.pos + 20]) if error.doc.strip() else "nothing"
        raise UserError(f"{path.name} is not valid JSON: {error.msg}; line {error.lineno} has {found}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path.name} is not valid JSON: {error}") from None
