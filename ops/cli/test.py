import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rflow.errors import UserError
from rflow.ops.cli.options import DEFAULT_CONFIG, Config, Json

if TYPE_CHECKING:
    from rflow.ops.fixtures.suite import Suite, Tested


def command(
    workflow: Annotated[str | None, typer.Argument(metavar="[WORKFLOW]", show_default=False)] = None,
    path: Annotated[Path | None, typer.Argument(metavar="[FIXTURE]", show_default=False)] = None,
    fixture: Annotated[
        Path | None, typer.Option("--fixture", "-f", metavar="PATH", help="Run one JSON or YAML fixture.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Try workflows on fixtures, with no services, no keys and no side effects.

    It runs every fixture under tests/, or those of one workflow, or the one given. A fixture gives a `trigger` or
    `events` to rehearse the steps on, or a `timeline` to run through the real matching. With `expect`, a difference
    exits 1.

    Example: rflow test whale --fixture tests/whale.yaml
    """
    from rflow.ops.cli.output import print_json
    from rflow.ops.fixtures.suite import SUFFIXES, Suite

    if path and fixture:
        raise UserError("give one fixture, either after the workflow or with --fixture")
    if workflow and not (path or fixture) and Path(workflow).suffix in SUFFIXES:
        path = Path(workflow)
        workflow = None
    suite = Suite(config, os.environ)
    if not (fixture := fixture or path):
        return _run_all(suite, workflow, as_json)
    tested = suite.run(fixture, workflow)
    if as_json:
        print_json(_document(tested))
    else:
        print("\n".join(_lines(tested)))
    raise typer.Exit(1 if tested.result.differences else 0)


def _run_all(suite: "Suite", workflow: str | None, as_json: bool) -> None:
    """A mistake in one fixture does not stop the others. The mistakes are raised together at the end."""
    from rflow.ops.cli.output import print_json
    from rflow.schemas.project.loader import FileProblem, ProjectError

    results: dict[Path, Tested] = {}
    mistakes: dict[FileProblem, None] = {}  # a mistake in the project file is met once for each fixture
    for path in suite.fixtures():
        try:
            if tested := suite.run_if_for(path, workflow) if workflow else suite.run(path):
                results[path] = tested
        except ProjectError as error:
            mistakes |= dict.fromkeys(error.problems)
    if not results and not mistakes:
        raise UserError(f"no fixture under tests/ has `workflow: {workflow}`")
    passed = not mistakes and not any(tested.result.differences for tested in results.values())
    if as_json:
        fixtures = [{"fixture": path, **_document(tested)} for path, tested in results.items()]
        print_json({"passed": passed, "fixtures": fixtures, "errors": [vars(mistake) for mistake in mistakes]})
    elif results:
        _print_summary(results, has_mistakes=bool(mistakes))
    if mistakes:
        raise ProjectError(mistakes)
    raise typer.Exit(0 if passed else 1)


def _print_summary(results: "dict[Path, Tested]", *, has_mistakes: bool) -> None:
    """Prints one line for each fixture, and the whole story of each one that failed."""
    from rflow.ops.cli.output import cell

    for path, tested in results.items():
        verdict = "FAILED" if tested.result.differences else "passed"
        note = "" if tested.result.has_expect else ", with no `expect`"
        print(f"{verdict}  {cell(path)} ({tested.workflow}{note})")
        for line in _lines(tested) if tested.result.differences else ():
            print(f"    {line}".rstrip())
    failed = sum(bool(tested.result.differences) for tested in results.values())
    print(f"\n{len(results) - failed} passed, {failed} failed" + (", and others could not run" if has_mistakes else ""))


def _lines(tested: "Tested") -> list[str]:
    from rflow.schemas.masking.redaction import printable

    return [printable(tested.project.redactor.text(line)) for line in tested.result.lines()]


def _document(tested: "Tested") -> dict[str, Any]:
    from dataclasses import asdict

    result = tested.result
    story = {"differences": result.differences, "timeline": list(map(asdict, result.timeline))}
    verdict = {"workflow": tested.workflow, "passed": not result.differences, "runs": result.runs}
    return {**verdict, **tested.project.redactor.value(story)}
