"""The kinds of signer that a project can use."""

from rflow.schemas.project.loader.kinds import Registry, SignerKind
from rflow.schemas.project.loader.shapes import SignerShape
from rflow.sinks.payments.signers import aws_kms, keystore, private_key, remote

SIGNERS: Registry[SignerKind, SignerShape] = Registry("signer", SignerShape)

SIGNERS.register(private_key.KIND)
SIGNERS.register(keystore.KIND)
SIGNERS.register(remote.KIND)
SIGNERS.register(aws_kms.KIND)
