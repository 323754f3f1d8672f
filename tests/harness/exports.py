"""Reads exports as their users do: a topic with confluent-kafka, and a lake with DuckDB."""

import json
import secrets
import time
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

BUCKET = "lake"


def exported_through(made, *names):
    """The last block that all these exports of a project have checkpointed."""
    query = "SELECT checkpoint FROM rflow.exports WHERE name = %s AND redo_from IS NULL"
    checkpoints = [next(iter(made.sql(query, [name])), [{}])[0] for name in names]
    return min(_written_through(checkpoint) for checkpoint in checkpoints)


def _written_through(checkpoint):
    """Events that have left the export keep their entries, so the furthest counts, up to the last block read."""
    furthest = max((each["next_block"] - 1 for each in checkpoint.get("events", {}).values()), default=-1)
    return min(furthest, checkpoint.get("read_through") or -1)


def topic_messages(bootstrap, topic):
    """Every committed message, in the order of each partition."""
    settings = {"bootstrap.servers": bootstrap, "group.id": f"reader-{secrets.token_hex(4)}"}
    settings |= {"isolation.level": "read_committed", "enable.partition.eof": True, "enable.auto.commit": False}
    with closing(Consumer(settings | {"fetch.wait.max.ms": 20})) as consumer:
        found = consumer.list_topics(timeout=60).topics.get(topic)
        unread = set(found.partitions if found else ())
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        messages, deadline = [], time.monotonic() + 120
        while unread:
            assert time.monotonic() < deadline, f"{topic} is not delivered"
            if (message := consumer.poll(1)) is None:
                continue
            if message.error() is None:
                messages.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
        return messages


def topic_records(bootstrap, topic):
    return [json.loads(message.value()) for message in topic_messages(bootstrap, topic)]


def duck():
    return closing(duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}))


def lake_files(folder):
    return sorted(Path(folder).glob("**/*.parquet"))


def lake_rows(folder, columns="*", rest=""):
    """The rows under a folder, such as lake/USDC/Transfer."""
    if not lake_files(folder):
        return []
    with duck() as db:
        return db.sql(f"SELECT {columns} FROM read_parquet('{folder}/**/*.parquet') {rest}").fetchall()


class LocalS3:
    def __init__(self, url):
        import boto3

        login = {"aws_access_key_id": "test", "aws_secret_access_key": f"secret{secrets.token_hex(8)}"}
        self.env = {name.upper(): value for name, value in login.items()}
        self.env |= {"AWS_ENDPOINT_URL": url, "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        self.client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **login)

    def keys(self):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=BUCKET).get("Contents", ())]

    def download(self, folder):
        """DuckDB's own S3 reader is an extension that it would have to fetch."""
        for key in (key for key in self.keys() if key.endswith(".parquet")):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
        return folder


@contextmanager
def local_s3(monkeypatch):
    """moto's server on loopback, with no bucket yet."""
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield LocalS3("http://{}:{}".format(*server.get_host_and_port()))
    finally:
        server.stop()
