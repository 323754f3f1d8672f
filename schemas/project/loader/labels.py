"""The `labels` section: names for addresses and roles."""

import re
from collections.abc import Mapping

from rflow.errors import UserError
from rflow.schemas.project.loader.environment import expand
from rflow.schemas.project.loader.nodes import Node

LONGEST_LABEL = 100

_KEY = re.compile("0x(?:[0-9a-f]{40}|[0-9a-f]{64})")


def read_labels(node: Node, environ: Mapping[str, str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for written, child in node.entries().items():
        with child.checking():
            key = expand(written, environ).text.strip().lower()
            label = child.text.strip()
            if not _KEY.fullmatch(key):
                advice = "; write the address first, then its label" if _KEY.fullmatch(label.lower()) else ""
                raise UserError(f"the key must be an address, or a role of 32 bytes{advice}")
            if not (label.isprintable() and 0 < len(label) <= LONGEST_LABEL):
                raise UserError(f"must be one line of 1 to {LONGEST_LABEL} characters")
            if labels.setdefault(key, label) != label:
                raise UserError(f"this address already has the label {labels[key]}")
    return labels
