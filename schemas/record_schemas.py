"""The published JSON Schemas of the topics. `python -m rflow.schemas.record_schemas FOLDER` writes them."""

import json
import sys
from pathlib import Path
from typing import Any

import msgspec

from rflow.schemas.records import LogRecord, RunCommand

VERSION = 1


def record_schemas() -> dict[str, dict[str, Any]]:
    """By file name."""
    return {
        f"{topic}.v{VERSION}.json": {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$id": f"urn:rflow:{topic}:v{VERSION}",
            **msgspec.json.schema(record),
        }
        for topic, record in (("logs", LogRecord), ("runs", RunCommand))
    }


if __name__ == "__main__":
    for name, schema in record_schemas().items():
        Path(sys.argv[1], name).write_text(json.dumps(schema, indent=2) + "\n")
