"""`aws_kms` signs with an ECC_SECG_P256K1 key in AWS KMS. boto3 finds the credentials."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from rflow.errors import TransientError
from rflow.schemas.project.loader import values
from rflow.schemas.project.loader.contracts import read_address
from rflow.schemas.project.loader.kinds import SignerKind
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.sections import Apart, Section, optional, parsed, required
from rflow.schemas.project.loader.values import Text
from rflow.schemas.project.signers import KeySource, SigningAccount

TIMEOUT_SECONDS = 5
KEY_SPEC = "ECC_SECG_P256K1"


class AwsKmsShape(Section):
    key_id: Text = required("The key's id, ARN or alias.")
    region: Text | None = optional("Default: the region in the ARN, or boto3's.")
    endpoint_url: Apart[str] = optional("Another endpoint than the region's, such as a VPC endpoint.")
    address: Apart[str] = optional("The address that the key must have.")


@dataclass(frozen=True)
class AwsKms(KeySource):
    key_id: str
    region: str | None
    endpoint_url: str | None
    address: str | None

    async def open(self, signer: str) -> SigningAccount:
        return await asyncio.to_thread(_KmsAccount, signer, self)


class _KmsAccount:
    def __init__(self, signer: str, source: AwsKms) -> None:
        import boto3
        from botocore.config import Config
        from eth_hash.auto import keccak

        self._signer = signer
        config = Config(
            connect_timeout=TIMEOUT_SECONDS, read_timeout=TIMEOUT_SECONDS, retries={"total_max_attempts": 1}
        )
        with self._naming_failures():
            session = boto3.Session(region_name=source.region)
            self._kms = session.client("kms", endpoint_url=source.endpoint_url, config=config)
            key = self._kms.get_public_key(KeyId=source.key_id)
        if (spec := key.get("KeySpec", key.get("CustomerMasterKeySpec"))) != KEY_SPEC:
            raise TransientError(f"signer {signer} needs a KMS key of the kind {KEY_SPEC}, and has one of {spec}")
        self._key_id = key["KeyId"]  # an alias may be given to another key while rflow runs
        self.address = "0x" + keccak(key["PublicKey"][-64:])[-20:].hex()  # the DER form ends with the point's x and y
        if source.address not in (None, self.address):
            raise TransientError(f"the KMS key of signer {signer} has the address {self.address}, not {source.address}")

    async def sign(self, transaction: Mapping[str, Any]) -> bytes:
        return await asyncio.to_thread(self._sign, transaction)

    def _sign(self, transaction: Mapping[str, Any]) -> bytes:
        from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

        from rflow.sinks.payments.signatures import Unsigned

        unsigned = Unsigned(self._signer, transaction)
        request = {"Message": unsigned.digest, "MessageType": "DIGEST", "SigningAlgorithm": "ECDSA_SHA_256"}
        with self._naming_failures():
            r, s = decode_dss_signature(self._kms.sign(KeyId=self._key_id, **request)["Signature"])
        return unsigned.signed(r, s, self.address)

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            raise TransientError(f"nothing was sent: signer {self._signer} cannot use AWS KMS: {error}") from None


def _read(signer: Node, _: Section) -> KeySource:
    node = signer["aws_kms"]
    shape = AwsKmsShape.at(node)
    if not find_spec("boto3"):
        node.mistake("needs boto3: pip install 'rflow[aws]'")
    key_id = shape.key_id.strip()
    arn = re.match("arn:[^:]+:kms:([^:]+):", key_id)
    region = shape.region or (arn[1] if arn else None)
    endpoint = parsed(node["endpoint_url"], values.url) if node["endpoint_url"].given else None
    return AwsKms(key_id, region, endpoint, read_address(node["address"]) if node["address"].given else None)


KIND = SignerKind("aws_kms", "A key in AWS KMS.", AwsKmsShape, read=_read, public_keys=("aws_kms",))
