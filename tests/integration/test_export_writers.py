"""Two writers of one export, on real Kafka and Postgres: the earlier is shut out, and the later knows what it wrote."""

import asyncio
import secrets
from dataclasses import replace

import msgspec
import pytest

from rflow.clients.kafka import Kafka
from rflow.clients.postgres import Database
from rflow.errors import TransientError
from rflow.schemas.project import KafkaSettings
from rflow.schemas.project.exports import Export, FinalTopic
from rflow.sinks.exports.store import ExportStore, ExportTakenOver
from rflow.sinks.exports.topic import open_topic_writer
from tests.harness.exported_logs import log_of, subscription_to
from tests.harness.exports import topic_messages, topic_records
from tests.harness.services import delete_topics

ETH = subscription_to("event E(string memo)")
BASE = replace(ETH, network="base")


def logs(*blocks, network="eth", memo="m"):
    made = (log_of(ETH.sources[0], block, memo=f"{memo}{block}") for block in blocks)
    return [msgspec.structs.replace(log, network=network) for log in made]


async def test_a_topics_new_writer_finds_what_was_committed_aborts_the_rest_and_fences_the_old_one(servers, cleanup):
    name = f"final-{secrets.token_hex(4)}"
    cleanup.callback(delete_topics, servers.bootstrap, name)
    kafka, topic = Kafka(KafkaSettings(servers.bootstrap), name), FinalTopic(name, "memo", 3)

    async with open_topic_writer(kafka, topic, ETH, {}) as old, open_topic_writer(kafka, topic, BASE, {}) as other:
        await old.add(logs(1, 2))
        checkpointed = await old.commit()
        await old.add(logs(3, 4))
        await old.commit()
        await other.add(logs(90, network="base", memo="é" * 1000))
        await other.commit()

        frozen, woken = asyncio.Event(), asyncio.Event()
        producer = old._publisher._producer
        commit = producer.commit_transaction

        async def commit_after_a_freeze():
            frozen.set()
            await woken.wait()
            await commit()

        producer.commit_transaction = commit_after_a_freeze
        await old.add(logs(5, 6))
        committing = asyncio.create_task(old.commit())
        await frozen.wait()
        async with open_topic_writer(kafka, topic, ETH, checkpointed) as new:
            assert await new.last_rows() == {"C.E(string)": (4, f"0x{4:064x}")}
            woken.set()
            with pytest.raises(TransientError):
                await committing
            await new.add(logs(5, 6))
            ends = await new.commit()
    async with open_topic_writer(kafka, topic, ETH, ends) as next_one:
        assert await next_one.last_rows() == {}
    assert sorted(record["block_number"] for record in topic_records(servers.bootstrap, name)) == [1, 2, 3, 4, 5, 6, 90]
    assert max(len(message.key()) for message in topic_messages(servers.bootstrap, name)) == 512


async def test_only_the_worker_that_took_an_export_last_can_save_it(database_url):
    await (database := Database(database_url)).migrate("t")
    async with database:
        old, new = (ExportStore(database, Export("out", FinalTopic("t"), (ETH,)), ETH, 256) for _ in range(2))
        await old.take()
        await old.save({"wrong_from": 7})
        checkpoint, _ = await new.take()
        assert checkpoint.wrong_from == 7
        for write in (old.amend(), old.save({})):
            with pytest.raises(ExportTakenOver):
                await write
        await new.amend()
