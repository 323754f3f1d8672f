"""Reads a whole project, section by section. Nothing is returned while the report holds a mistake."""

import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rflow.errors import UserError
from rflow.expr import Scope
from rflow.schemas import exact_json
from rflow.schemas.masking.redaction import Redactor
from rflow.schemas.project import KafkaSettings, Network, Project
from rflow.schemas.project.address_book import LABELS, AddressBook, functions_of
from rflow.schemas.project.chains import chain_of
from rflow.schemas.project.loader import services
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.channels import read_channel
from rflow.schemas.project.loader.contracts import read_contracts
from rflow.schemas.project.loader.document import Item
from rflow.schemas.project.loader.events import read_indexes
from rflow.schemas.project.loader.exports import read_exports
from rflow.schemas.project.loader.files import read_text
from rflow.schemas.project.loader.health import read_health
from rflow.schemas.project.loader.includes import read_with_includes
from rflow.schemas.project.loader.kinds import Kinds
from rflow.schemas.project.loader.labels import read_labels
from rflow.schemas.project.loader.lists import read_changing_lists
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.problems import FileProblem, FileReport, ProjectError
from rflow.schemas.project.loader.scopes import HINTS, blame_entry, is_expression, without_secrets
from rflow.schemas.project.loader.sections import named
from rflow.schemas.project.loader.shapes import ProjectShape
from rflow.schemas.project.loader.signers import read_signer
from rflow.schemas.project.loader.workflows import read_workflow, warn_of_unknown_tables
from rflow.schemas.project.workflows import Workflow

T = TypeVar("T")

# Changes the tree of the project and its included files, given the variables, before anything in it is checked.
Adapter = Callable[[Item, Mapping[str, str]], Item]


def read_project(
    text: str, path: Path, environ: Mapping[str, str], kinds: Kinds, adapt: Adapter | None = None
) -> Project:
    """`path` says where `.env` and relative paths are found."""
    report = FileReport(path, kinds.secret_keys)
    environ = {**read_dotenv(path.parent / ".env"), **environ}
    tree = read_with_includes(text, report, environ)
    root = Node.read(adapt(tree, environ) if adapt else tree, "", report, environ)
    project = root.attempt(lambda: _project(root, environ, kinds))
    report.raise_mistakes()
    return needed(project)


def restore_workflow(project: Project, name: str, definition: str) -> Workflow:
    """Compiles a stored `Workflow.definition` against today's contracts, channels, signers and environment.

    The project's redactor learns the secrets that only this definition reads.
    """
    assert project.compile_workflow, "only a project from a file can restore a workflow"
    return project.compile_workflow(name, definition, project.redactor)


def text_of(path: Path) -> str:
    try:
        return read_text(path)
    except UserError as mistake:
        raise ProjectError([FileProblem(path, None, str(mistake))]) from None


def read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv import dotenv_values  # slow to import

    found = dotenv_values(stream=io.StringIO(text_of(path)))
    return {name: value for name, value in found.items() if value is not None}


def _project(root: Node, environ: Mapping[str, str], kinds: Kinds) -> Project:
    shape = ProjectShape.at(root)
    report = root.report
    kafka = root.attempt(lambda: services.read_kafka(root["kafka"], environ)) or KafkaSettings()
    database_url = root.attempt(lambda: services.read_database(root["database"], environ))
    retention = root.attempt(lambda: services.read_retention(root["retention"], kafka))
    channel_nodes = root["channels"].entries()
    channels = _each(channel_nodes, partial(read_channel, names=channel_nodes, kinds=kinds))
    health = root.attempt(lambda: read_health(root["health"], channel_nodes))
    book = AddressBook(read_labels(root["labels"], environ))
    catalog = _catalog(root, frozenset(channels), kinds, book)
    indexes = [each.node.attempt(partial(read_indexes, each, catalog)) for each in catalog.contracts.values()]
    workflows = _each(named(root["workflows"], "workflow"), partial(read_workflow, catalog=catalog))
    exports = read_exports(root["exports"], catalog, environ)
    networks = _complete(catalog.networks)
    _warn_of_twins(root["networks"], networks)
    book.networks = networks
    book.contracts = {name: declared.contract for name, declared in catalog.contracts.items()}
    project = Project(
        name=shape.name,
        path=report.file.absolute(),
        kafka=kafka,
        database_url=database_url,
        retention=needed(retention),
        networks=networks,
        contracts=book.contracts,
        address_book=book,
        channels=_complete(channels),
        signers=_complete(catalog.signers),
        workflows={name: workflow for name, workflow in _complete(workflows).items() if workflow.enabled},
        disabled={name: workflow for name, workflow in _complete(workflows).items() if not workflow.enabled},
        files=_files(report),
        lists=catalog.lists,
        written=root.item.plain,
        include=tuple(pattern.text for pattern in root["include"].each()),
        indexes=tuple(subscription for subscriptions in indexes for subscription in needed(subscriptions)),
        redactor=_redactor(report, catalog, workflows),
        exports=exports,
        health=needed(health),
        advice=tuple(map(_advice, networks.values())),
        kinds=kinds,
        compile_workflow=partial(_restored, report.file, catalog, environ),
    )
    warn_of_unknown_tables(root["workflows"], project)
    return replace(project, warnings=tuple(map(str, report.worded(report.warnings))))


def _files(report: FileReport) -> tuple[Path, ...]:
    dotenv = report.file.parent / ".env"
    paths = [report.file, *([dotenv] if dotenv.is_file() else []), *report.files_read]
    return tuple(dict.fromkeys(path.absolute() for path in paths))


def _catalog(root: Node, channels: frozenset[str], kinds: Kinds, book: AddressBook) -> Catalog:
    for constant in root["constants"].entries().values():
        if not constant.item.written and constant.children is None:
            constant.warn("is empty, so its value is null")
    known = {"constants": _constants(root["constants"]), "lists": _lists(root["lists"]), LABELS: book.labels}
    lists = read_changing_lists(root["lists"])
    scope = Scope({}, known | {"secrets": _secrets(root["secrets"])}, HINTS, lists, blame=partial(blame_entry, root))
    scope = replace(scope, functions=functions_of(book))
    networks = _each(named(root["networks"], "network"), partial(services.read_network, channels=channels))
    contracts = read_contracts(named(root["contracts"], "contract"), networks, without_secrets(scope))
    signer = partial(read_signer, contracts=contracts, scope=without_secrets(scope), kinds=kinds)
    signers = _each(named(root["signers"], "signer"), signer)
    return Catalog(networks, contracts, channels, signers, scope, kinds, lists)


def _each(nodes: Mapping[str, Node], read: Callable[[str, Node], T]) -> dict[str, T | None]:
    return {name: node.attempt(partial(read, name, node)) for name, node in nodes.items()}


def _complete(entries: Mapping[str, T | None]) -> dict[str, T]:
    return {name: needed(entry) for name, entry in entries.items()}


def _constants(node: Node) -> dict[str, Any]:
    for leaf in filter(is_expression, node.leaves()):
        leaf.mistake("is a plain value, and cannot hold an expression")
    return {name: child.data() for name, child in node.entries().items()}


def _lists(node: Node) -> dict[str, Any]:
    lists = {name: items for name, items in _constants(node).items() if not node[name].is_mapping}
    for name in [name for name, items in lists.items() if not isinstance(items, list)]:
        if node[name].given:
            node[name].mistake(f"must be a list, such as [a, b], not {node[name].shown}")
        lists[name] = []
    return lists


def _secrets(node: Node) -> dict[str, str]:
    found = _each(node.entries(), lambda _, child: child.text)
    secrets = {name: text or "" for name, text in found.items()}
    node.report.secrets.update(secrets.values(), map(str.strip, secrets.values()))
    return secrets


def _warn_of_twins(node: Node, networks: Mapping[str, Network]) -> None:
    first: dict[int, str] = {}
    for name, network in networks.items():
        if (twin := first.setdefault(network.chain_id, name)) != name:
            node[name]["chain_id"].warn(f"{twin} has chain id {network.chain_id} too, so their events share ids")


def _advice(network: Network) -> str:
    return (
        f"{network.name} (chain {network.chain_id}): {chain_of(network.chain_id).advice}. "
        f"Here `wait_for: confirmed` means `confirmations: {network.confirmations}`."
    )


def _redactor(report: FileReport, catalog: Catalog, workflows: Iterable[str]) -> Redactor:
    names = {*catalog.networks, *catalog.contracts, *catalog.channels, *workflows}
    return Redactor(report.secrets | (report.guessed_secrets - names), report.words | (report.guessed_words - names))


def _restored(
    file: Path, catalog: Catalog, environ: Mapping[str, str], name: str, definition: str, redactor: Redactor
) -> Workflow:
    report = FileReport(file, catalog.kinds.secret_keys)
    node = Node.read(Item.of(exact_json.loads(definition)), f"stored workflows.{name}", report, environ)
    catalog = replace(catalog, scope=replace(catalog.scope, stored=True, blame=None))
    workflow = node.attempt(lambda: read_workflow(name, node, catalog))
    redactor.learn(_redactor(report, catalog, [name]).secrets)
    report.raise_mistakes()
    return needed(workflow)
