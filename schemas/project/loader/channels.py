"""Channels: the keys that all kinds share, and the reading of a URL that holds a secret."""

from collections.abc import Collection

from rflow.schemas.project.channels import Channel
from rflow.schemas.project.loader import values
from rflow.schemas.project.loader.kinds import Kinds
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.sections import parsed


def read_channel(name: str, node: Node, names: Collection[str], kinds: Kinds) -> Channel:
    shape = kinds.channels.model.at(node)
    kind = kinds.channels.kind_at(node)
    kinds.channels.refuse_keys_of_others(node, kind)
    destinations = node.require(lambda: kind.read(node, shape))
    if not node["fallback"].given:
        if node["fallback_after"].given:
            node["fallback_after"].mistake("needs `fallback` beside it")
        return Channel(tuple(destinations))
    fallback = node["fallback"].choice("channel", names)
    if fallback == name:
        raise node["fallback"].refuse("must be another channel than this one")
    return Channel(tuple(destinations), fallback, shape.fallback_after)


def secret_url(node: Node, schemes: tuple[str, ...] = ("http", "https")) -> str:
    """A URL whose path or query may hold a key, which is then masked everywhere."""
    node.secret = True
    url = parsed(node, lambda text: values.url(text, schemes))
    node.report.add_secrets_of(url)
    return url
