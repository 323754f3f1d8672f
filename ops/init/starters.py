"""The contract, the workflow and the fixture with which a new project starts."""

import json
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any

from rflow.abi import Abi, AbiKind, Event, Param, parse_abi
from rflow.errors import PermanentError, UserError
from rflow.ops.init.chains import NamedChain
from rflow.ops.init.proxies import Fetched

TEMPLATES = Path(__file__).with_name("templates")
LONGEST_NAME = 36  # so that the contract's schema keeps its whole name in Postgres
SHOWN_ARGUMENTS = 6
LISTED_EVENTS = 30
WHALE_TOKENS = 100_000
SENDER = "0x" + "1" * 40
RECEIVER = "0x" + "2" * 40

_HOUSEKEEPING = re.compile(r"Admin|Approval|Upgrade|Initialized|Owner|Role|Paused|Unpaused|EIP712|Diamond")


class _Template(Template):
    delimiter = "@"  # the project file has its own uses for `$`


@dataclass(frozen=True)
class Starter:
    workflow: str
    yaml: str
    fixture: str
    files: dict[str, Any] = field(default_factory=dict)

    @property
    def fixture_path(self) -> str:
        return f"tests/{self.workflow}.yaml"


def template(file: str, /, **values: object) -> str:
    return _Template((TEMPLATES / f"{file}.tmpl").read_text(encoding="utf-8")).substitute(values)


def scalar(text: str) -> str:
    """Writes text as YAML, in quotes if it could be read as anything else."""
    plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]*", text) and text.lower() not in ("true", "false", "null")
    return text if plain else json.dumps(text)


def whale_alert(chain: NamedChain) -> Starter:
    """A starter that alerts on large transfers of USDC, or of any token if Circle has no USDC on the chain."""
    contract, address, decimals = ("USDC", f'"{chain.usdc}"', 6) if chain.usdc else ("Token", "any", 18)
    values = {"contract": contract, "address": address, "decimals": decimals, "floor": WHALE_TOKENS}
    amounts = {"small": 50 * 10**decimals, "large": 25 * WHALE_TOKENS * 10**decimals}
    fixture = template("whale_fixture", sender=SENDER, receiver=RECEIVER, **amounts)
    return Starter("whale", template("whale", network=chain.name, **values), fixture)


def admin_alerts(chain: NamedChain, address: str | None) -> Starter:
    """A starter that alerts on changes of owners, roles and code. It needs no ABI but the built-in ones."""
    if not (address := address or chain.usdc):
        raise UserError(f"--template admin needs --address on {chain.name}: the contract whose admins it watches")
    fixture = template("admin_fixture", sender=SENDER, receiver=RECEIVER)
    return Starter("ownership", template("admin", address=address), fixture)


def event_alert(chain: NamedChain, address: str, fetched: Fetched) -> Starter:
    contract = re.sub(r"[^A-Za-z0-9_]", "", fetched.name)[:LONGEST_NAME] or "Contract"
    if not (events := _subscribable(parse_abi(fetched.abi))):
        raise PermanentError("\n".join([f"the ABI of {address} has no event to watch", *fetched.warnings]))
    label, event = min(events.items(), key=lambda each: (each[1].name != "Transfer", _is_housekeeping(each[1])))
    shown = [param for param in event.inputs if param.stored.kind not in (AbiKind.ARRAY, AbiKind.TUPLE)][
        :SHOWN_ARGUMENTS
    ]
    yaml = template(
        "contract",
        contract=scalar(contract),
        abi=f"abis/{contract}.json",
        address=address,
        network=chain.name,
        event=scalar(label),
        events=_listing(list(events)),
        arguments="".join(f"\n            {param.name}=${{{{ trigger.args.{param.name} }}}}" for param in shown),
    )
    fixture = template("contract_fixture", args=json.dumps({param.name: _sample(param.stored) for param in shown}))
    return Starter("alert", yaml, fixture, {f"abis/{contract}.json": fetched.abi})


def _subscribable(abi: Abi) -> dict[str, Event]:
    """Returns the ABI's events by the name that a trigger would use.

    The ABI reader has checked that these are identifiers.
    """
    events = {}
    for event in abi.events:
        label = event.signature if event.overloaded else event.name
        with suppress(UserError):
            events[label] = abi.event(label)
    return events


def _is_housekeeping(event: Event) -> bool:
    return bool(_HOUSEKEEPING.search(event.name))


def _listing(labels: list[str]) -> str:
    shown = ", ".join(labels[:LISTED_EVENTS]) + (", and more" if len(labels) > LISTED_EVENTS else "")
    return textwrap.fill(f"Its events: {shown}.", 100, initial_indent="  # ", subsequent_indent="  # ")


def _sample(param: Param) -> object:
    match param.kind:
        case AbiKind.ADDRESS:
            return SENDER
        case AbiKind.BOOL:
            return True
        case AbiKind.STRING:
            return "example"
        case AbiKind.BYTES | AbiKind.FIXED_BYTES:
            return "0x" + "ab" * (param.bits // 8 or 4)
    return "0" if param.decimals else "100"
