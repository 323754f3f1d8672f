"""A command under measurement: its time, the core-seconds of it and of the servers, and its memory."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil

from rflow.errors import PermanentError

LOOK_SECONDS = 0.02
CPU_SAMPLE_SECONDS = 0.2
MEMORY_SAMPLE_SECONDS = 2.0  # the kernel walks every page for it
PATIENCE_SECONDS = 1800


@dataclass(frozen=True)
class Usage:
    seconds: float
    core_seconds: dict[str, float]
    peak_megabytes: float
    peak_resident: dict[str, float] = field(default_factory=dict)  # in megabytes, by stage

    @property
    def by_stage(self) -> str:
        stages = ", ".join(f"{name} {seconds:.1f}" for name, seconds in self.core_seconds.items())
        return f"{sum(self.core_seconds.values()):.1f} core-seconds: {stages}"


def family(pid: int) -> list[psutil.Process]:
    """The process, then its descendants from the oldest."""
    parent = psutil.Process(pid)
    return [parent, *sorted(parent.children(recursive=True), key=lambda child: (child.create_time(), child.pid))]


def core_seconds(pid: int) -> float:
    """Of a process and its descendants, those that have ended included."""
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class Job:
    """`stages` names the process and then its children, in the order in which it starts them."""

    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        env: Mapping[str, str],
        stages: Sequence[str],
        servers: Mapping[str, int],
    ) -> None:
        self.stages, self._servers, self._log_file = stages, servers, folder / "output.log"
        self._before = {name: core_seconds(pid) for name, pid in servers.items()}
        self._children: dict[str, float] = {}
        self._resident: dict[str, float] = {}
        self._processes: list[psutil.Process] = []
        self._sampled_at = self._weighed_at = self.peak_megabytes = 0.0
        self.started_at = time.monotonic()
        with self._log_file.open("wb") as log:
            self._popen = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.pid = self._popen.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._popen.terminate()
        try:
            self._popen.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self._popen.wait()

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    @property
    def ended(self) -> bool:
        """It is not reaped here, so its times can still be read."""
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            hopeless = self.ended or time.monotonic() > deadline
            if condition():
                return
            if hopeless:
                raise self._failure(f"did not reach {what}")
            self._sample()
            time.sleep(LOOK_SECONDS)

    def observe(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end, f"the end of {seconds:g} s")

    def finish(self) -> Usage:
        self.until(lambda: self.ended, "its end")
        seconds = time.monotonic() - self.started_at
        own = {self.stages[0]: core_seconds(self.pid) - sum(self._children.values())}
        if self._popen.wait():
            raise self._failure(f"exited with status {self._popen.returncode}")
        servers = {name: core_seconds(pid) - self._before[name] for name, pid in self._servers.items()}
        return Usage(seconds, self._children | own | servers, self.peak_megabytes, self._resident)

    def _sample(self) -> None:
        if (now := time.monotonic()) - self._sampled_at < CPU_SAMPLE_SECONDS:
            return
        self._sampled_at = now
        with suppress(psutil.Error):  # one of them has just ended
            if len(self._processes) < len(self.stages):
                self._processes = family(self.pid)
            for name, child in zip(self.stages[1:], self._processes[1:], strict=False):
                self._children[name] = sum(child.cpu_times()[:2])
            for name, process in zip(self.stages, self._processes, strict=False):
                self._resident[name] = max(self._resident.get(name, 0), process.memory_info().rss / 1e6)
            if now - self._weighed_at > MEMORY_SAMPLE_SECONDS:
                self._weighed_at = now
                megabytes = sum(process.memory_full_info().pss for process in family(self.pid)) / 1e6
                self.peak_megabytes = max(self.peak_megabytes, megabytes)

    def _failure(self, problem: str) -> PermanentError:
        return PermanentError(f"{self.stages[0]} {problem}. Its output ends:\n{self.log[-3000:]}")
