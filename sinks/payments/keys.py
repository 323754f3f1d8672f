"""Opens each signer's key once, and turns a payment and its fees into a signed attempt."""

import asyncio
from typing import Any

from eth_hash.auto import keccak

from rflow.schemas.project import Signer
from rflow.schemas.project.signers import SigningAccount
from rflow.sinks.payments.fees import Fees
from rflow.sinks.payments.payment import Payment, SignedAttempt


class SigningKey:
    """Signing may call a remote service, so never sign while a database transaction is open."""

    def __init__(self, signer: Signer, account: SigningAccount) -> None:
        self.signer = signer
        self.address = account.address.lower()
        self._account = account

    async def sign(self, payment: Payment, fees: Fees) -> Payment:
        return await self._attempt(payment, fees, payment.recipient, payment.data, payment.value, payment.gas, False)

    async def sign_cancellation(self, payment: Payment, fees: Fees, gas: int) -> Payment:
        return await self._attempt(payment, fees, self.address, b"", 0, gas, True)

    async def _attempt(
        self, payment: Payment, fees: Fees, to: str, data: bytes, value: int, gas: int, cancels: bool
    ) -> Payment:
        fields: dict[str, Any] = {"chainId": payment.chain_id, "nonce": payment.nonce, "gas": gas}
        fields |= {"to": bytes.fromhex(to[2:]), "data": data, "value": value}
        if fees.tip is None:
            fields |= {"gasPrice": fees.max_fee}
        else:
            fields |= {"maxFeePerGas": fees.max_fee, "maxPriorityFeePerGas": fees.tip}
        raw = await self._account.sign(fields)
        return payment.attempted(
            SignedAttempt("0x" + keccak(raw).hex(), fees, cancels), raw, value + gas * fees.max_fee
        )


class Keys:
    def __init__(self) -> None:
        self._opening: dict[Signer, asyncio.Task[SigningAccount]] = {}

    async def of(self, signer: Signer) -> SigningKey:
        """The work outlives a caller that times out, or a short `timeout` would start it anew for ever."""
        if signer not in self._opening:
            self._opening[signer] = asyncio.create_task(signer.key.open(signer.name))
        try:
            return SigningKey(signer, await asyncio.shield(self._opening[signer]))
        except Exception:
            self._opening.pop(signer, None)  # a keystore may be put right while rflow runs
            raise
