"""Signing services for tests: a stand-in for Web3Signer, and moto's server for AWS KMS."""

import itertools
from contextlib import contextmanager
from unittest.mock import patch

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from eth_account import Account
from eth_utils import to_checksum_address

from rflow.schemas.project.signers import CURVE_ORDER
from tests.harness.webhook import Webhook

AWS_ENV = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Web3Signer(Webhook):
    """Like Web3Signer, it ignores a request's `chainId` for its own. `tamper` holds fields that it changes."""

    def __init__(self, key, chain_id=31337):
        super().__init__()
        self.account, self.chain_id, self.tamper = Account.from_key(key), chain_id, {}
        self.reply = self._answer

    def _answer(self, request):
        [asked] = request.json["params"]
        reply = {"jsonrpc": "2.0", "id": request.json["id"]}
        if asked["from"].lower() != self.account.address.lower():
            return reply | {"error": {"code": -32000, "message": "No unlocked account matches the Sender"}}
        numbers = ("nonce", "gas", "value", "gasPrice", "maxFeePerGas", "maxPriorityFeePerGas")
        fields = {name: int(asked[name], 16) for name in numbers if name in asked}
        fields |= {"to": to_checksum_address(asked["to"]), "data": asked["data"], "chainId": self.chain_id}
        return reply | {"result": self.account.sign_transaction(fields | self.tamper).raw_transaction.to_0x_hex()}


@contextmanager
def moto_kms():
    """Yields a client and the `s` of each signature, which is high and low in turn.

    moto ignores `MessageType: DIGEST` and hashes again, so that one call is corrected here.
    """
    import boto3
    from moto.kms.utils import ECDSAPrivateKey
    from moto.server import ThreadedMotoServer

    given, is_high = [], itertools.cycle([True, False])

    def sign_digest(key, digest, algorithm):
        r, s = utils.decode_dss_signature(key.private_key.sign(digest, ec.ECDSA(utils.Prehashed(hashes.SHA256()))))
        given.append((max if next(is_high) else min)(s, CURVE_ORDER - s))
        return utils.encode_dss_signature(r, given[-1])

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        with patch.object(ECDSAPrivateKey, "sign", sign_digest):
            url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
            login = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
            yield boto3.client("kms", "eu-west-1", endpoint_url=url, **login), given
    finally:
        server.stop()
