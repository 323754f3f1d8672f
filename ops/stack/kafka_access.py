"""Who may do what on the embedded broker. A record in a log topic can start a payment, so only rflow writes.

The broker has a port for readers, which asks for no login, and a port for rflow, which asks for the generated password,
as the controller's port does. Kafka refuses a reader whatever `READER_RULES` does not allow, so until those rules have
been stored a reader can do nothing at all.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import NamedTuple

from rflow.errors import PermanentError, TransientError
from rflow.schemas.project import KafkaSettings

ADMIN = "rflow"
MECHANISM = "PLAIN"
READER = "User:ANONYMOUS"
LOGIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"


# The numbers in these four are those of Kafka's protocol.
class Resource(IntEnum):
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5


class Pattern(IntEnum):
    LITERAL = 3
    PREFIXED = 4


class Operation(IntEnum):
    ALL = 2
    READ = 3
    DELETE = 6
    DESCRIBE = 8
    DESCRIBE_CONFIGS = 10


class Permission(IntEnum):
    DENY = 2
    ALLOW = 3


class AclRule(NamedTuple):
    """One of Kafka's ACLs, for the clients that have not logged in."""

    permission: Permission
    operation: Operation
    resource: Resource
    name: str = "*"
    pattern: Pattern = Pattern.LITERAL

    @property
    def fields(self) -> tuple[int, str, int, str, str, int, int]:
        """In the order of Kafka's requests to create and delete ACLs."""
        return self.resource, self.name, self.pattern, READER, "*", self.operation, self.permission


# They are stored in this order. The denials come first, so rflow's groups are never open. The right to describe the
# cluster comes last, so a reader that has it has all the others.
READER_RULES = (
    # To "read" a group is to join it or to commit its offsets.
    AclRule(Permission.DENY, Operation.READ, Resource.GROUP, "rflow.", Pattern.PREFIXED),
    AclRule(Permission.DENY, Operation.DELETE, Resource.GROUP, "rflow.", Pattern.PREFIXED),
    AclRule(Permission.ALLOW, Operation.READ, Resource.GROUP),
    AclRule(Permission.ALLOW, Operation.DELETE, Resource.GROUP),
    AclRule(Permission.ALLOW, Operation.READ, Resource.TOPIC),
    AclRule(Permission.ALLOW, Operation.DESCRIBE_CONFIGS, Resource.TOPIC),
    AclRule(Permission.ALLOW, Operation.DESCRIBE_CONFIGS, Resource.CLUSTER, "kafka-cluster"),
    AclRule(Permission.ALLOW, Operation.DESCRIBE, Resource.CLUSTER, "kafka-cluster"),
)


def broker_properties(readers: str, controller: str, admin: str, password: str) -> dict[str, str]:
    """The listeners at these three addresses, and how each is guarded."""
    accounts = f'{LOGIN_MODULE} required username="{ADMIN}" password="{password}" user_{ADMIN}="{password}";'
    return {
        "listeners": f"PLAINTEXT://{readers},CONTROLLER://{controller},ADMIN://{admin}",
        "advertised.listeners": f"PLAINTEXT://{readers},ADMIN://{admin}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT,ADMIN:SASL_PLAINTEXT",
        "inter.broker.listener.name": "ADMIN",
        "sasl.enabled.mechanisms": MECHANISM,
        "sasl.mechanism.inter.broker.protocol": MECHANISM,
        "sasl.mechanism.controller.protocol": MECHANISM,
        "listener.name.admin.plain.sasl.jaas.config": accounts,
        "listener.name.controller.plain.sasl.jaas.config": accounts,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "false",
        "super.users": f"User:{ADMIN}",
    }


def client_properties(admin: str, password: str) -> dict[str, str]:
    """What Kafka's own tools take as `--command-config`."""
    return {
        "bootstrap.servers": admin,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": MECHANISM,
        "sasl.jaas.config": f'{LOGIN_MODULE} required username="{ADMIN}" password="{password}";',
    }


def let_readers_in(admin: KafkaSettings) -> None:
    """Stores `READER_RULES` in the broker's data. Storing a rule again changes nothing."""
    with ThreadPoolExecutor(1) as pool:  # The caller's thread may have an event loop of its own.
        pool.submit(asyncio.run, _store_rules(admin)).result()


async def _store_rules(admin: KafkaSettings) -> None:
    from aiokafka.errors import for_code
    from aiokafka.protocol.admin import CreateAclsRequest

    from rflow.clients.kafka import Kafka

    async with Kafka(admin, project="").admin() as client:
        for rule in READER_RULES:
            [(code, message)] = (await client._send_request(CreateAclsRequest(*rule.fields))).creation_responses
            if code:
                kind = TransientError if for_code(code).retriable else PermanentError
                raise kind(f"The embedded Kafka refuses a rule for its readers: {message or for_code(code).message}")
