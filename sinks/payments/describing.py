"""Says in plain fields what a transaction pays. No I/O."""

from typing import Any

from rflow.schemas.project import Project
from rflow.sinks.payments.tokens import spending_in


def describe_payment(project: Project, network: str, to: str, data: bytes, value: int) -> dict[str, Any]:
    """Amounts are in the token's smallest unit. A call that is not a transfer has `contract` and no `token`."""
    if not data:
        return {"token": "native currency", "amount": value, "recipient": to}
    named = (contract.name for contract in project.contracts.values() if to in contract.addresses.get(network, ()))
    target = f"{name} ({to})" if (name := next(named, None)) else to
    if (spending := spending_in(data)) and not spending.approves:
        return {"token": target, "amount": spending.amount, "recipient": spending.recipient, "value": value or None}
    return {"contract": target, "value": value or None}
