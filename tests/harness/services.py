"""The Kafka and Postgres that tests share, and their own corners of them."""

import asyncio
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from rflow.ops.stack import Servers, Stack
from rflow.ops.stack.kafka_access import READER_RULES, AclRule, Operation, Permission, Resource
from rflow.schemas.project import KafkaSettings


@contextmanager
def real_servers(folder):
    """The servers in RFLOW_TEST_KAFKA and RFLOW_TEST_DATABASE_URL. Either one left out is embedded in `folder`."""
    bootstrap, database_url = os.environ.get("RFLOW_TEST_KAFKA"), os.environ.get("RFLOW_TEST_DATABASE_URL")
    stack = Stack(folder)
    with stack.use(kafka=not bootstrap, postgres=not database_url) as embedded:
        if not bootstrap:
            asyncio.run(_open_to_everyone(stack.as_admin(KafkaSettings(embedded.bootstrap))))
        yield Servers(bootstrap or embedded.bootstrap, database_url or embedded.database_url)


async def _open_to_everyone(admin):
    """The shared broker stands for a user's own, so like one in RFLOW_TEST_KAFKA it lets any client write."""
    from aiokafka.protocol.admin import CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest

    from rflow.clients.kafka import Kafka

    names = {
        Resource.TOPIC: "*",
        Resource.GROUP: "*",
        Resource.CLUSTER: "kafka-cluster",
        Resource.TRANSACTIONAL_ID: "*",
    }
    denials = [rule for rule in READER_RULES if rule.permission is Permission.DENY]
    async with Kafka(admin, "").admin() as client:
        for resource, name in names.items():
            await client._send_request(
                CreateAclsRequest(*AclRule(Permission.ALLOW, Operation.ALL, resource, name).fields)
            )
        for rule in denials:
            await client._send_request(DeleteAclsRequest(*rule.fields))
        while (await client._send_request(DescribeAclsRequest(*denials[-1].fields))).resources:
            await asyncio.sleep(0.05)


@contextmanager
def fresh_database(admin_url):
    name = f"test_{secrets.token_hex(6)}"
    sql(admin_url, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(admin_url)._replace(path=f"/{name}").geturl()
    finally:
        sql(admin_url, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def sql(url, query, params=None):
    """Run one statement and return its rows as tuples."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, params)
        return [] if cursor.description is None else cursor.fetchall()


def delete_topics(bootstrap, prefix):
    from aiokafka.admin import AIOKafkaAdminClient

    async def delete():
        admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
        try:
            await admin.start()
            if topics := [topic for topic in await admin.list_topics() if topic.startswith(prefix)]:
                await admin.delete_topics(topics)
        finally:
            await admin.close()

    with ThreadPoolExecutor(1) as pool:  # The caller's thread may have an event loop of its own.
        pool.submit(asyncio.run, delete()).result()
