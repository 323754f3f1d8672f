"""A real `rflow run` in a temporary folder, and the means to see what it does.

- It gets embedded servers of its own, whatever the environment names.
- A stop is only a request, heeded while waiting. So nothing is half started when the clean-up begins.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import TypeVar

from rflow.errors import PermanentError, TransientError
from rflow.ops.demo.world import World, open_world
from rflow.ops.kinds import load_project
from rflow.ops.services import Services, run_connected
from rflow.ops.stack import Stack

T = TypeVar("T")

USERS_SERVERS = ("RFLOW_KAFKA", "RFLOW_DATABASE_URL")
USERS_SETTINGS = (*USERS_SERVERS, "RFLOW_LOG", "RFLOW_HTTP_TOKEN")
START_SECONDS = 240
RUN_SECONDS = 60
STOP_SECONDS = 30
RECHECK_SECONDS = 0.25


class DemoProject:
    def __init__(self, folder: Path, world: World, stop: Event) -> None:
        self.world = world
        self.config = folder / "rflow.yaml"
        self._stop = stop
        self._output = folder / "messages.log"
        self._log = folder / "rflow.log"
        shutil.copyfile(Path(__file__).with_name("rflow.yaml"), self.config)
        (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in world.variables.items()))
        self._environ = {k: v for k, v in os.environ.items() if k not in USERS_SETTINGS} | world.variables
        self.project = load_project(self.config, self._environ)

    @contextmanager
    def running(self) -> Iterator[None]:
        command = [sys.executable, "-m", "rflow", "run"]
        with self._output.open("wb") as output, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, cwd=self.config.parent, env=self._environ, stdin=subprocess.DEVNULL, stdout=output, stderr=log
            )
        try:
            self.until("rflow to start", lambda: " ready: " in self._log.read_text("utf-8"), START_SECONDS)
            yield
        finally:
            self._end()

    @property
    def dashboard(self) -> str:
        return str(re.findall(r"http://[\d.]+:\d+", self._log.read_text("utf-8").partition("serving on")[2])[0])

    def messages(self) -> list[str]:
        """The whole lines that the console channel has printed."""
        return self._output.read_text("utf-8").split("\n")[:-1]

    def ask(self, question: Callable[[Services], Awaitable[T]]) -> T:
        """Reads the database, as the commands do."""
        return run_connected(self.project, question)

    def until(self, what: str, found: Callable[[], T], seconds: float = RUN_SECONDS) -> T:
        """Keeps the chains moving until `found` gives something true."""
        deadline = time.monotonic() + seconds
        while not (result := found()):
            if time.monotonic() > deadline:
                raise self._failure(f"the demo waited {seconds:g} s for {what}, in vain")
            self.pause(RECHECK_SECONDS)
        return result

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(RECHECK_SECONDS)
            if self._stop.is_set():
                raise KeyboardInterrupt
            if (status := self._process.poll()) is not None:
                raise self._failure(f"`rflow run` ended with status {status}")
            self.world.mine_if_due()

    def _failure(self, problem: str) -> PermanentError:
        return PermanentError(
            "\n".join([f"{problem}. The log ends:", *self._log.read_text("utf-8").splitlines()[-15:]])
        )

    def _end(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        _stop_servers(Stack(self.project.state_folder))


@contextmanager
def open_stage(stop: Event) -> Iterator[DemoProject]:
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="rflow-demo-")))
        stage = DemoProject(folder, held.enter_context(open_world()), stop)
        held.enter_context(stage.running())
        yield stage


def _stop_servers(stack: Stack) -> None:
    """Stops the servers, in case `rflow run` was killed before it could.

    One that a command still uses stops when that command ends.
    """
    deadline = time.monotonic() + STOP_SECONDS
    while True:
        try:
            return stack.down()
        except (PermanentError, TransientError):
            if time.monotonic() > deadline:
                raise
        time.sleep(RECHECK_SECONDS)
