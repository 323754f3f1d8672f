"""The manual against the product: its YAML loads, its links lead somewhere, and its commands exist."""

import re
from pathlib import Path

import pytest
import typer.main

from rflow.errors import UserError
from rflow.ops import cli
from rflow.ops.fixtures import run_fixture
from rflow.ops.kinds import parse_project
from tests.harness import manual

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
BLOCKS = {
    f"{page.name}:{page.read_text().count(chr(10), 0, block.start()) + 1}": block[2]
    for page in PAGES
    for block in FENCED.finditer(page.read_text())
    if block[1] in ("yaml", "yml")
}
COMMAND = typer.main.get_command(cli._app())

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def load(project, folder):
    text = manual.dump(project)
    for name in re.findall(r"[\w./]+\.pem", text):
        (folder / name).touch()
    for pattern in project.get("include", ()):
        (folder / pattern).parent.mkdir(exist_ok=True)
        (folder / pattern.replace("*", "more")).touch()
    return parse_project(text, folder / "rflow.yaml", manual.environment_for(text))


def check(fragment, folder):
    """Raises the plainest project's mistake, unless some project can hold the fragment."""
    mistakes = []
    for project in manual.projects_around(steps_for(fragment) if is_fixture(fragment) else fragment):
        try:
            loaded = load(project, folder)
            return try_fixture(fragment, loaded, folder) if is_fixture(fragment) else None
        except UserError as mistake:
            mistakes.append(mistake)
    raise mistakes[0]


def is_fixture(fragment):
    return isinstance(fragment, dict) and bool(
        fragment.keys() & {"timeline", "events", "outputs", "expect"} or "args" in fragment.get("trigger", ())
    )


def steps_for(fixture):
    calls = [{"id": name, "http_call": {"url": "https://example.org"}} for name in fixture.get("outputs", ())]
    approval = {"event": {"contract": "USDC", "name": "Approval", "network": "ethereum"}, "timeout": "1h"}
    waits = [{"id": "approved", "wait_for": approval}] if fixture.get("waits") else []
    return [*calls, *waits, manual.STEP]


def try_fixture(fixture, project, folder):
    """A part of a fixture has only to be read. A whole one has to pass."""
    whole = fixture.keys() & {"timeline", "events", "trigger"}
    (path := folder / "fixture.yaml").write_text(manual.dump(fixture if whole else {"trigger": {}, **fixture}))
    differences = run_fixture(project, project.workflows["example"], path).differences
    assert not (whole and differences)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        if not path.exists() or (anchor and path.suffix == ".md" and anchor not in anchors(path)):
            yield target


def flags_of(command):
    return {"--help", *(flag for param in command.params for flag in param.opts if flag.startswith("-"))}


def every_flag(command):
    return flags_of(command).union(*map(every_flag, getattr(command, "commands", {}).values()))


def unknown_words(line):
    """Of what follows `rflow`. Words in capitals stand for anything."""
    command, words = COMMAND, re.sub(r"\"[^\"]*\"|'[^']*'", "TEXT", line).split()
    while words and re.fullmatch("[a-z]+", words[0]) and hasattr(command, "commands"):
        if (name := words.pop(0)) not in command.commands:
            return [name]
        command = command.commands[name]
    known = every_flag(COMMAND) if command is COMMAND else flags_of(command)
    return [flag for flag in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(words)) if flag not in known]


def commands_in(page):
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    scripts = [body for kind, body in FENCED.findall(page.read_text()) if kind in ("sh", "bash", "console", "")]
    lines = [line for script in scripts for line in script.replace("\\\n", " ").splitlines()]
    call = r"(?:^ *|\$[ (]|&& |; |bin/|=\S* )rflow ([^#|;&)]*)"
    return [found for text in (*spans, *lines) for found in re.findall(call, text)]


@pytest.mark.parametrize("place", BLOCKS)
def test_a_yaml_block_is_valid(place, tmp_path):
    for module, source in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
        (tmp_path / module).write_text(source)
    check(manual.parse(BLOCKS[place]), tmp_path)


@each_page
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


@each_page
def test_commands_and_flags_exist(page):
    assert {line: unknown for line in commands_in(page) if (unknown := unknown_words(line))} == {}
    assert set(re.findall(r"`(--[a-z-]+)[^`]*`", prose(page))) <= every_flag(COMMAND)


@pytest.mark.parametrize(
    ("fragment", "named"),
    [
        ("retention: { runz: 1d }", "runz"),
        ("networks: { ethereum: { max_rang: 1 } }", "max_rang"),
        ("trigger: { event: { contract: USDC, name: Transfr } }", "Transfr"),
        ("schedule: { cron: daily }", "daily"),
        ("where: '${{ trigger.args.valeu > 1 }}'", "valeu"),
        ("- notify: { channel: nobody, message: x }", "nobody"),
        ("delay: soon", "soon"),
        ("abi: [event Broken(]", "Broken"),
        ("throtle: {}", "throtle"),
        ("timeline: [{ wiat: 5m }]", "wiat"),
    ],
)
def test_a_mistake_at_any_level_is_caught(fragment, named, tmp_path):
    with pytest.raises(UserError, match=named):
        check(manual.parse(fragment), tmp_path)


def test_a_wrong_link_command_or_flag_is_caught(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# Top\n[a](#top) [b](#end) [c](gone.md) `rflow runz`\n```sh\nrflow runs show KEY --keep\nrflow ls --json\n```"
    )
    assert list(broken_links(page)) == ["#end", "gone.md"]
    assert [unknown_words(line) for line in commands_in(page)] == [["runz"], ["--keep"], []]


@pytest.mark.skipif(not manual.REFERENCE.is_dir(), reason="the reference pages are not beside the repository")
@pytest.mark.parametrize(
    ("page", "count"), [("event-trigger.txt", 5), ("composite-triggers.txt", 2), ("query-trigger.txt", 1)]
)
def test_the_reference_examples_are_valid_as_written(page, count, tmp_path):
    examples = manual.reference_examples(page)
    assert len(examples) == count
    for example in examples:
        check(example, tmp_path)
