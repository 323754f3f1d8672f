"""From an order to a signed payment that is not stored yet: the nonce, the simulation, the fees and the funds."""

import asyncio

from rflow.clients import crash_points
from rflow.schemas.errors import Failure
from rflow.schemas.project import Signer
from rflow.sinks.payments.chain import Chain
from rflow.sinks.payments.fees import Fees, Market, opening_bid
from rflow.sinks.payments.keys import Key
from rflow.sinks.payments.orders import Order
from rflow.sinks.payments.payment import Payment
from rflow.sinks.payments.store import Store
from rflow.sinks.steps.retries import MayPass


async def draft(order: Order, key: Key, chain: Chain, store: Store) -> Payment | None:
    """None while transactions in flight may need the funds."""
    sender, to, chain_id = key.address, order.to.lower(), chain.network.chain_id
    head = await chain.head()
    mined_nonce, pool_nonce, balance, market = await asyncio.gather(
        chain.nonce(sender, head.number),
        chain.nonce(sender, "pending"),
        chain.balance(sender, head.number),
        chain.market(head),
    )
    # Read before the simulation: if another worker pays meanwhile, this nonce is taken and we simulate again.
    stored_nonce, in_flight = await store.outlook(chain_id, sender, mined_nonce)
    if not _affordable(key, order, order.value, balance, in_flight):
        return None
    if order.data and not await chain.has_code(to):
        raise Failure(f"nothing was sent: there is no contract at {to} on {order.network}")
    gas = await chain.simulate(head, sender, to, order.data, order.value, order.abi)
    crash_points.reach("payment_simulated")
    nonce = max(stored_nonce, pool_nonce)
    blank = Payment(
        chain_id, sender, nonce, order.run_key, order.step, order.signer, to, order.data, order.value, gas, head.height
    )
    payment = key.sign(blank, _bid(market, key.signer))
    return payment if _affordable(key, order, payment.cost, balance, in_flight) else None


def _bid(market: Market, signer: Signer) -> Fees:
    if signer.max_fee_per_gas is not None and market.floor > signer.max_fee_per_gas:
        raise MayPass(
            f"nothing was sent: gas costs {market.floor} wei, over the max_fee_per_gas of signer {signer.name}, "
            f"{signer.max_fee_per_gas}"
        )
    return opening_bid(market, signer.max_fee_per_gas)


def _affordable(key: Key, order: Order, cost: int, balance: int, in_flight: int) -> bool:
    if cost > balance:
        raise MayPass(
            f"nothing was sent: insufficient funds. Signer {order.signer} ({key.address}) has a balance of "
            f"{balance} wei on {order.network}, and needs {cost}"
        )
    return cost + in_flight <= balance
