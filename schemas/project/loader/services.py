"""Kafka, Postgres and networks."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from rflow.schemas.project import KafkaSettings, Network, Retention, Sasl, Stall, Tls
from rflow.schemas.project.chains import chain_of, explorer_of
from rflow.schemas.project.loader import shapes, values
from rflow.schemas.project.loader.channels import secret_url
from rflow.schemas.project.loader.document import Item
from rflow.schemas.project.loader.files import existing_file
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.sections import parsed

_BROKER = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::[0-9]{1,5})?")
_MAY_BE_EMPTY = re.compile(r"\$\{\w+:-\}")
_DATABASE = re.compile(r"postgres(?:ql)?://|\w+ *=")
_DATABASE_PASSWORD = re.compile(r"://[^:/@]*:(.*)@|[?&]password=([^&]*)|(?:^|\s)password *= *(?:'([^']*)'|(\S+))")


def read_kafka(node: Node, environ: Mapping[str, str]) -> KafkaSettings:
    stack = Path(folder) if (folder := environ.get("RFLOW_STACK")) else None
    if not node.is_mapping:
        return KafkaSettings(_bootstrap(node, environ), stack=stack)
    shape = shapes.KafkaShape.at(node)
    tls = node["tls"].attempt(lambda: read_tls(node["tls"])) if node["tls"].given else None
    sasl = node["sasl"].attempt(lambda: _sasl(node["sasl"])) if node["sasl"].given else None
    bootstrap = _bootstrap(node["bootstrap"], environ)
    if bootstrap is None and (tls or sasl):
        node.mistake("tls and sasl need `bootstrap` or RFLOW_KAFKA; the embedded broker has neither")
    retention_seconds = max(1, round(shape.retention))
    return KafkaSettings(bootstrap, tls, sasl, shape.replication, shape.partitions, retention_seconds, stack)


def _or_variable(node: Node, name: str, environ: Mapping[str, str]) -> list[Node]:
    """The setting's values or, if it is left out or empty, the variable's.

    An empty value is usually a secret that was not passed on, and an embedded server in its place would have none of
    the project's history. So only leaving both out, or writing `${NAME:-}`, selects the embedded server.
    """
    variable = Node(Item(name, None, environ.get(name, "")), name, node.report, secret=True)
    if found := filled(node) or filled(variable):
        return found
    if node.given and not (node.each() and all(_MAY_BE_EMPTY.fullmatch(item.item.written) for item in node.each())):
        node.mistake("is empty. Give it a value, or leave it out to use the embedded server")
    if name in environ and not node.given:
        variable.mistake("is set and empty. Give it a value, or unset it to use the embedded server")
    return []


def filled(node: Node) -> list[Node]:
    """The items that are not empty, as `${BACKUP:-}` may be."""
    return [
        item for item in node.each() if item.children is not None or item.broken or (item.given and item.text.strip())
    ]


def _bootstrap(node: Node, environ: Mapping[str, str]) -> str | None:
    return ",".join(parsed(item, _brokers) for item in _or_variable(node, "RFLOW_KAFKA", environ)) or None


def _brokers(text: str) -> str:
    brokers = [broker.removeprefix("PLAINTEXT://") for broker in text.replace(",", " ").split()]
    if not brokers or not all(map(_BROKER.fullmatch, brokers)):
        raise values.Expected("host:port, or several with commas between them")
    return ",".join(brokers)


def read_tls(node: Node) -> Tls | None:
    if not node.is_mapping:
        return Tls() if parsed(node, values.flag) else None
    shapes.TlsShape.at(node)
    if node["key_file"].given and not node["cert_file"].given:
        node["key_file"].mistake("needs `cert_file` beside it")
    return Tls(*(_optional_file(node[key]) for key in ("ca_file", "cert_file", "key_file")))


def _optional_file(node: Node) -> Path | None:
    return node.attempt(lambda: existing_file(node)) if node.given else None


def _sasl(node: Node) -> Sasl:
    shape = shapes.SaslShape.at(node)
    node.report.secrets.add(shape.password)
    return Sasl(shape.mechanism, shape.username, shape.password)


def read_database(node: Node, environ: Mapping[str, str]) -> str | None:
    given = _or_variable(node, "RFLOW_DATABASE_URL", environ)
    if not given:
        return None
    url = parsed(node if node.children else given[0], _database_url)
    passwords = [password for groups in _DATABASE_PASSWORD.findall(url) for password in groups]
    node.report.secrets.update(passwords, map(unquote, passwords))
    return url


def _database_url(text: str) -> str:
    if not _DATABASE.match(text.strip()):
        raise values.Expected("a URL such as postgresql://user:password@host/database")
    return text.strip()


def read_retention(node: Node, kafka: KafkaSettings) -> Retention:
    shape = shapes.RetentionShape.at(node)
    if shape.claims is None or shape.claims >= kafka.retention_seconds:
        return Retention(shape.runs, shape.claims, shape.events)
    if node["claims"].given:
        node["claims"].mistake(
            f"{node['claims'].shown} is shorter than kafka.retention; claims must outlast the topics"
        )
    return Retention(shape.runs, kafka.retention_seconds, shape.events)


def read_network(name: str, node: Node, channels: Collection[str]) -> Network:
    shape = shapes.NetworkShape.at(node)
    if node["rpc"].given and not filled(node["rpc"]):
        node["rpc"].mistake("needs at least one URL, and is empty")
    rpc = [item.attempt(partial(_endpoints, item)) for item in filled(node["rpc"])]
    ws = node["ws"].attempt(lambda: secret_url(node["ws"], ("ws", "wss"))) if filled(node["ws"]) else None
    stall = node["stall"].attempt(lambda: _stall(node["stall"], channels)) if node["stall"].given else None
    chain = chain_of(shape.chain_id)
    return Network(
        name=name,
        chain_id=shape.chain_id,
        rpc=tuple(dict.fromkeys(url for urls in rpc for url in needed(urls))),
        ws=ws,
        stall=stall,
        poll_seconds=shape.poll_interval or chain.poll_seconds,
        fixed_poll=shape.poll_interval is not None,
        confirmations=chain.confirmations if shape.confirmations is None else shape.confirmations,
        reorg_window=shape.reorg_window or chain.reorg_window,
        max_range=shape.max_range,
        max_logs=shape.max_logs,
        requests_per_second=shape.requests_per_second,
        explorer=parsed(node["explorer"], _explorer) if node["explorer"].given else explorer_of(shape.chain_id),
    )


def _explorer(text: str) -> str:
    if re.search("[?#@]", url := values.url(text)):
        raise values.Expected("a plain URL, such as https://etherscan.io, since it goes into messages")
    return url.rstrip("/")


def _endpoints(node: Node) -> list[str]:
    """One variable may hold several, with commas between them."""
    urls = parsed(node, lambda text: [values.url(url) for url in re.split(r", *(?=[a-z]+://)", text)])
    for url in urls:
        node.report.add_secrets_of(url)
    return urls


def _stall(node: Node, channels: Collection[str]) -> Stall:
    shape = shapes.StallShape.at(node)
    channel = node["notify"].choice("channel", channels)
    return Stall(shape.after, channel)
