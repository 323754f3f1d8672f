"""Finds a `python` step's function by reading its module. Nothing of the user's is run."""

import ast
import re
import symtable
import sys
from dataclasses import dataclass
from pathlib import Path

from rflow.errors import UserError
from rflow.expr.errors import choices
from rflow.schemas.project.loader.files import read_text
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.problems import Skipped

_NAME = re.compile(r"([^\W\d]\w*(?:\.[^\W\d]\w*)*?)(?:\.py)?:([^\W\d]\w*)")


@dataclass(frozen=True)
class UserFunction:
    folder: Path
    file: Path
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


def find_function(node: Node, args: Node) -> UserFunction:
    if not node.given:
        raise Skipped
    if not (found := _NAME.fullmatch(node.text.strip())):
        raise UserError(f"must be MODULE:FUNCTION, such as risk:score for `score` in risk.py, not {node.shown}")
    module, name = found.groups()
    if (top := module.partition(".")[0]) in sys.stdlib_module_names or top in ("rflow", "msgspec", "web3"):
        raise UserError(f"Python has a module named {top} already; give yours another name")
    folder = node.report.file.absolute().parent
    base = folder.joinpath(*module.split("."))
    file = next((path for path in (base / "__init__.py", base.with_suffix(".py")) if path.is_file()), None)
    if file is None:
        raise UserError(f"there is no {module.replace('.', '/')}.py beside the project file")
    _check_defined(file, name, args)
    return UserFunction(folder, file, module, name)


def _check_defined(file: Path, name: str, args: Node) -> None:
    source = read_text(file)
    try:
        body = ast.parse(source).body
        symbols = symtable.symtable(source, file.name, "exec").get_symbols()
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UserError(f"{file.name} is not valid Python: {error}") from None
    names = [symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()]
    imports_all = any(isinstance(each, ast.ImportFrom) and each.names[0].name == "*" for each in body)
    if name not in names and not imports_all:
        raise UserError(f"{file.name} has no function `{name}`. {choices(name, names)}")
    defined = [each for each in body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef) and each.name == name]
    if defined and not defined[-1].decorator_list and (isinstance(args.children, list) or not args.given):
        _check_count(name, defined[-1].args, len(args.each()))


def _check_count(name: str, taken: ast.arguments, given: int) -> None:
    positional = [each.arg for each in (*taken.posonlyargs, *taken.args)]
    if "context" in positional[:given]:
        raise UserError(f"`context` must come after the {given} parameters of {name} that `args` fills")
    least = len([each for each in positional[: len(positional) - len(taken.defaults)] if each != "context"])
    if given < least or (given > len(positional) and not taken.vararg):
        wanted = ", ".join(each for each in positional if each != "context") or "no arguments"
        raise UserError(f"{name} takes {wanted}, and `args` has {given}")
