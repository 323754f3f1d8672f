"""Whether a signer's `allow`, `recipients` and `token_budgets` let it make a transaction at all. No I/O."""

from rflow.schemas.project import Signer
from rflow.sinks.payments.errors import Rejected
from rflow.sinks.payments.orders import Order
from rflow.sinks.payments.tokens import spending_in


def check_limits(order: Order, signer: Signer) -> None:
    to = order.to.lower()
    if signer.allow is not None and to not in signer.allow:
        raise Rejected(f"nothing was sent: {order.to} is not in the `allow` list of signer {signer.name}")
    spending = spending_in(order.data)
    if not spending and (budget := signer.token_budget(order.network, to)):
        raise Rejected(
            f"nothing was sent: signer {signer.name} has a budget for {budget.name}, so it may call only its "
            "transfer, transferFrom and approve"
        )
    # Native currency goes to `to` whatever the call is. So may anything, in a call that rflow cannot see through.
    receiving = ([spending.recipient] if spending else []) + ([to] if order.value or not spending else [])
    for address in receiving:
        if signer.recipients is not None and address not in signer.recipients:
            raise Rejected(f"nothing was sent: {address} is not among the `recipients` of signer {signer.name}")
