"""The Kafka and Postgres that tests share, and their own corners of them."""

import asyncio
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from rflow.ops.stack import Servers, Stack


@contextmanager
def real_servers(folder):
    """The servers in RFLOW_TEST_KAFKA and RFLOW_TEST_DATABASE_URL. Either one left out is embedded in `folder`."""
    bootstrap, database_url = os.environ.get("RFLOW_TEST_KAFKA"), os.environ.get("RFLOW_TEST_DATABASE_URL")
    with Stack(folder).use(kafka=not bootstrap, postgres=not database_url) as embedded:
        yield Servers(bootstrap or embedded.bootstrap, database_url or embedded.database_url)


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
