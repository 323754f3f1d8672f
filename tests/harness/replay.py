"""A node that serves a recording of a real chain. The recordings are kept beside the repository, not in it."""

import json
import subprocess
import sys
from pathlib import Path

from rflow.ops.demo.chain import rpc

SHARED = Path(__file__).resolve().parents[3] / "shared"
CHAIN = SHARED / "chain"
PROGRAM = SHARED / "tools" / "replay-node"


class ReplayNode:
    """`ReplayNode("ethereum-17686110-17686132", "--laps", 2)`, or with flags as keywords: `max_logs=100`."""

    def __init__(self, recording, *flags, **options):
        for name, value in options.items():
            flags += (f"--{name.replace('_', '-')}",) + (() if value is True else (value,))
        command = [sys.executable, PROGRAM, CHAIN / f"{recording}.jsonl.gz", *map(str, flags)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        greeting = self.process.stdout.readline()
        assert greeting, f"replay-node did not start: {command}"
        self.url, self.chain_id, self.first, self.last = map(
            json.loads(greeting).get, ("url", "chain_id", "first", "last")
        )

    @staticmethod
    def available():
        return PROGRAM.exists() and CHAIN.exists()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def rpc(self, method, *params):
        return rpc(self.url, method, *params)

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
