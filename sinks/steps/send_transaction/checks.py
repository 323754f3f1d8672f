"""The keys of a `send_transaction` step, and the checks made on them as the project is loaded."""

from typing import Literal

from rflow.abi import Param, parse_abi
from rflow.errors import UserError
from rflow.expr import Expression, Scope, compile_value
from rflow.schemas.project.loader import calls, values
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.contracts import Declared
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import compiled, is_expression
from rflow.schemas.project.loader.sections import Apart, Section, optional, parsed, required
from rflow.schemas.project.loader.values import Duration, Text
from rflow.schemas.project.loader.workflow_shapes import Amount, Arguments
from rflow.schemas.project.steps import Call, SendTransaction
from rflow.sinks.payments.tokens import SPENDING_CALLS


class SendTransactionShape(Section):
    signer: Apart[str] = required("A name under `signers`.")
    network: Apart[str] = optional("A name under `networks`, or an expression. Optional with one network.")
    contract: Apart[str] = optional("A name under `contracts`.")
    to: Apart[str] = optional("The recipient, or which of the contract's addresses to call.")
    function: Text | None = optional("The function's name or signature; without `contract`, its signature.")
    args: Apart[Arguments] = optional("The function's arguments.")
    value: Apart[Amount] = optional("Native currency to send: wei, `0.5 ether`, or an expression.")
    wait_for: Literal["submitted", "mined", "confirmed"] = optional("When the step ends.", "mined")
    max_age: Duration | None = optional("Neither sign nor go on sending for a trigger older than this.")


def read_send(node: Node, catalog: Catalog, scope: Scope) -> SendTransaction:
    shape = SendTransactionShape.at(node)
    signer = node.attempt(lambda: node["signer"].choice("signer", catalog.signers))
    value = node.attempt(lambda: _value(node["value"], scope)) if node["value"].given else None
    if node["contract"].given:
        network, call, to = calls.read_contract_call(node, "to", shape.function, catalog, scope)
        if value and call.function.mutability != "payable" and not (value.is_constant and value.evaluate({}) == 0):
            node["value"].warn(f"the ABI does not mark {call.function.signature} payable, so a value would revert")
        send = SendTransaction(network, needed(signer), call, to, value, shape.wait_for, shape.max_age)
    else:
        bare = node["function"].attempt(lambda: _call_by_signature(node, scope))
        network, to = _payment(node, catalog, scope)
        send = SendTransaction(network, needed(signer), bare, to, value, shape.wait_for, shape.max_age)
    _check_allowed(node, send, catalog)
    return send


def _payment(node: Node, catalog: Catalog, scope: Scope) -> tuple[Expression, Expression]:
    network = node.attempt(lambda: calls.read_network(node["network"], None, catalog, scope))
    if not node["to"].given:
        raise node.refuse("needs `contract` and `function`, or `to`")
    to = calls.read_target(node["to"], scope)
    return needed(network), to


def _call_by_signature(node: Node, scope: Scope) -> Call | None:
    if not node["function"].given:
        if node["args"].given:
            node["args"].mistake("needs `function` beside it")
        return None
    signature = node["function"].text.strip()
    if "(" not in signature:
        raise UserError("needs `contract` beside it, or a whole signature such as transfer(address,uint256)")
    abi = parse_abi([f"function {signature.removeprefix('function ')}"])
    return calls.read_call(node, Declared("", node, abi), signature, scope)


def _check_allowed(node: Node, send: SendTransaction, catalog: Catalog) -> None:
    """Applies the signer's limits as far as the file settles them. They are applied in full before signing."""
    signer = needed(catalog.signers[send.signer])
    network = send.network.evaluate({}) if send.network.is_constant else ""
    if send.to:
        targets = [send.to.evaluate({})] if send.to.is_constant else []
    else:
        targets = list(catalog.contracts[needed(send.call).contract].contract.addresses.get(network, ()))
    spends = send.call is not None and send.call.function.selector in SPENDING_CALLS
    for target in targets:
        if signer.allow is not None and target.lower() not in signer.allow:
            node["signer"].mistake(f"{target} is not in the `allow` list of signer {send.signer}")
        elif not spends and (budget := signer.token_budget(network, target.lower())):
            node["signer"].mistake(
                f"has a budget for {budget.name}, so it may call only its transfer, transferFrom and approve"
            )
        elif (
            not spends and signer.recipients and not signer.recipients.lists and target.lower() not in signer.recipients
        ):
            node["signer"].mistake(f"{target} is not among the `recipients` of signer {send.signer}")


def _value(node: Node, scope: Scope) -> Expression:
    if not is_expression(node):
        return compile_value(parsed(node, values.wei), scope)
    value = compiled(node, scope)
    if len(value.parts) > 1:
        raise node.refuse("must be one whole expression that gives wei, such as ${{ wei(amount, 'ether') }}")
    calls.check_argument(node, Param("value", "uint256"), value)
    return value
