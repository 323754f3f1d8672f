"""Signers and the limits on what they may do."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations

from rflow.errors import UserError
from rflow.expr import Scope, render
from rflow.expr.errors import choices
from rflow.schemas.project import Budget, Signer
from rflow.schemas.project.lists import ChangingList
from rflow.schemas.project.loader import values
from rflow.schemas.project.loader.contracts import Declared, changing_addresses, read_address
from rflow.schemas.project.loader.document import number_in
from rflow.schemas.project.loader.kinds import Kinds
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import compiled, fixed_value, is_expression
from rflow.schemas.project.loader.sections import parsed
from rflow.schemas.project.loader.shapes import BudgetShape, TokenBudgetShape
from rflow.schemas.project.signers import Recipients, TokenBudget

_IMPLAUSIBLE_WEI = 10_000


def read_signer(name: str, node: Node, contracts: Mapping[str, Declared], scope: Scope, kinds: Kinds) -> Signer:
    shape = kinds.signers.model.at(node)
    for key in ("allow", "max_fee_per_gas", "budget", "token_budgets", "recipients"):
        if key in node.entries() and not node[key].given:
            node[key].mistake("is empty; give a limit, or remove the key to have none")
    allow = node["allow"]
    fee = node["max_fee_per_gas"]
    budget = node["budget"]
    allowed = [item.attempt(partial(_allowed, item, contracts, scope)) for item in allow.each()]
    fee_wei = fee.attempt(lambda: _amount(fee, scope)) if fee.given else None
    limit = budget.attempt(lambda: _budget(budget, scope)) if budget.given else None
    tokens = [
        each.attempt(partial(_token_budget, token, each, contracts, scope))
        for token, each in node["token_budgets"].entries().items()
    ]
    receiving = [item.attempt(partial(_receiving, item, contracts, scope)) for item in node["recipients"].each()]
    kind = kinds.signers.kind_at(node)
    kinds.signers.refuse_keys_of_others(node, kind)
    source = node.require(lambda: kind.read(node, shape))
    addresses = frozenset[str]().union(*map(needed, allowed)) if allow.given else None
    budgets = _distinct(node["token_budgets"], tuple(map(needed, tokens)))
    recipients = _joined(list(map(needed, receiving))) if node["recipients"].given else None
    return Signer(name, source, addresses, fee_wei, limit, shape.replace_after, budgets, recipients)


def _receiving(node: Node, contracts: Mapping[str, Declared], scope: Scope) -> set[str] | ChangingList:
    changing = changing_addresses(node, compiled(node, scope)) if is_expression(node) else None
    return changing or _allowed(node, contracts, scope)


def _joined(parts: Sequence[set[str] | ChangingList]) -> Recipients:
    addresses = frozenset[str]().union(*(part for part in parts if isinstance(part, set)))
    return Recipients(addresses, tuple(part for part in parts if isinstance(part, ChangingList)))


def _token_budget(name: str, node: Node, contracts: Mapping[str, Declared], scope: Scope) -> TokenBudget:
    if name not in contracts:
        raise UserError(f"must be a name under `contracts`. {choices(name[:100], contracts)}")
    addresses = contracts[name].contract.addresses
    if not (tokens := frozenset((network, each) for network in addresses for each in addresses[network])):
        raise UserError(f"contract {name} has no fixed address, so its budget could not be counted")
    if loose := [network for network in needed(contracts[name].emitters) if network not in addresses]:
        raise UserError(f"contract {name} has no fixed address on {loose[0]}, so its budget could not be counted there")
    window = TokenBudgetShape.at(node).window if node.is_mapping else None
    amount = node["amount"] if node.is_mapping else node
    text = _text(amount, scope) if amount.given or amount is node else needed(None)
    if not isinstance(units := number_in(text.strip()), int) or units < 0:
        raise amount.refuse("must be a whole number of the token's smallest unit, such as ${{ wei(50_000, 6) }}")
    return TokenBudget(name, tokens, units, window)


def _distinct(node: Node, budgets: tuple[TokenBudget, ...]) -> tuple[TokenBudget, ...]:
    for one, other in combinations(budgets, 2):
        if one.tokens & other.tokens:
            node[other.name].mistake(f"is the same token as {one.name}; keep one budget")
    return budgets


def _allowed(node: Node, contracts: Mapping[str, Declared], scope: Scope) -> set[str]:
    if is_expression(node):
        found = fixed_value(node, scope)
        listed = found if isinstance(found, list) else [found]
        return parsed(node, lambda _: {values.address(render(item)).lower() for item in listed})
    if node.text not in contracts and node.text.lower().startswith("0x"):
        return {read_address(node)}
    contract = contracts[node.choice("contract", contracts)].contract
    if not contract.addresses:
        raise UserError(f"contract {contract.name} has no fixed address; list the addresses themselves")
    return {address for addresses in contract.addresses.values() for address in addresses}


def _text(node: Node, scope: Scope) -> str:
    return render(fixed_value(node, scope)) if is_expression(node) else node.require(lambda: node.text)


def _amount(node: Node, scope: Scope) -> int:
    text = _text(node, scope)
    amount = parsed(node, lambda _: values.wei(text))
    if 0 < amount < _IMPLAUSIBLE_WEI and text.strip().isdecimal():
        node.warn(f"{node.shown} is in wei, so hardly anything can be sent; add a unit, as in `50 gwei` or `1 ether`")
    return amount


def _budget(node: Node, scope: Scope) -> Budget:
    if not node.is_mapping:
        return Budget(_amount(node, scope))
    shape = BudgetShape.at(node)
    return Budget(_amount(node["amount"], scope), shape.window) if node["amount"].given else needed(None)
