"""Starts `replay_server` in a process of its own."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any, Self

from rflow.errors import PermanentError
from rflow.ops.demo.chain import rpc

ROOT = Path(__file__).parents[2]


class ReplayNode:
    """`ReplayNode("ethereum-17686110-17686132", "--laps", 2)`, or with flags as keywords: `max_logs=100`."""

    def __init__(self, recording: str, *flags: object, **options: object) -> None:
        for name, value in options.items():
            if value is not False:
                flags += (f"--{name.replace('_', '-')}",) + (() if value is True else (value,))
        command = [sys.executable, "-m", "tests.bench.replay_server", recording, *map(str, flags)]
        self.process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)
        assert self.process.stdout
        with self.process.stdout as output:
            if not (greeting := output.readline()):
                raise PermanentError(f"The replay node did not start: {command}")
        self.url, self.chain_id, self.first, self.last = map(
            json.loads(greeting).get, ("url", "chain_id", "first", "last")
        )
        self.ws = self.url.replace("http", "ws", 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def rpc(self, method: str, *params: object) -> Any:
        return rpc(self.url, method, *params)

    def calls(self) -> Counter[str]:
        """How many it has answered, by method."""
        return Counter(
            {name: count for name, count in self.rpc("replay_calls").items() if not name.startswith("replay_")}
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
