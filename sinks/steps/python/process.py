"""Starts a process for a user's function, calls it and ends it. Everything here blocks, so a runner uses threads."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any

from rflow.expr.errors import shorten
from rflow.schemas import exact_json
from rflow.sinks.engine.retries import MayPass
from rflow.sinks.steps.python.finding import UserFunction

log = logging.getLogger("rflow")

LARGEST_RESULT_BYTES = 16 * 2**20
LONGEST_ERROR = 2000
LONGEST_LINE = 4096
MOST_LINES = 100  # logged for each call

Node = Callable[[str, str, list[Any], float], dict[str, Any]]  # a network, a method, its parameters, the seconds left


class FunctionProcess:
    def __init__(self, function: UserFunction) -> None:
        self._function = function
        self._edited_at = _edited_at(function.file)
        self._was_killed = False
        self._lines_left = MOST_LINES
        try:
            self._socket, self._child = _start(function)
        except OSError as error:  # such as a machine that is out of memory or descriptors
            raise MayPass(f"{function} was not called, as its process cannot be started: {error}") from None
        self._logging = threading.Thread(target=self._log_output, args=[self._child.stdout], daemon=True)
        self._logging.start()

    @property
    def is_current(self) -> bool:
        """Whether it is alive, and its module's file is as it was."""
        return not self._was_killed and not self._socket.poll() and self._edited_at == _edited_at(self._function.file)

    def call(self, request: Mapping[str, Any], seconds: float, node: Node | None = None) -> Any:
        """Returns the function's result. A failure is final unless the step has `retry`, as it may have had effects."""
        deadline = time.monotonic() + seconds
        self._lines_left = MOST_LINES
        try:
            reply = self._exchange(request, deadline)
            while node and "rpc" in reply:
                network, method, params = reply["rpc"]
                reply = self._exchange(node(network, method, params or [], deadline - time.monotonic()), deadline)
        except TimeoutError:
            self.close()
            raise MayPass(f"{self._function} did not finish within {seconds:g}s, and was stopped") from None
        except (EOFError, OSError):
            raise MayPass(f"{self._function} {self._ending()}") from None
        except BaseException:  # it is in the middle of this call, and would take the next one for an answer
            self.close()
            raise
        if "error" in reply:
            raise MayPass(f"{self._function} raised {shorten(reply['error'], LONGEST_ERROR)}")
        return reply["output"]

    def kill(self) -> None:
        """Does not block. A call in progress then fails, and closes the process."""
        if not self._socket.closed:
            self._was_killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def close(self) -> None:
        if not self._socket.closed:
            self.kill()
            self._socket.close()
            self._child.wait()
            self._logging.join(1)

    def _exchange(self, message: Mapping[str, Any], deadline: float) -> Any:
        self._socket.send_bytes(exact_json.dumps(message))
        if (seconds_left := deadline - time.monotonic()) <= 0 or not self._socket.poll(seconds_left):
            raise TimeoutError
        return exact_json.loads_foreign(self._socket.recv_bytes(LARGEST_RESULT_BYTES).decode())

    def _ending(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        status = self._child.returncode
        self.close()
        if status is None:
            return f"gave a result of more than {LARGEST_RESULT_BYTES // 2**20} MiB, or closed its socket"
        return f"ended its process: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}"

    def _log_output(self, output: IO[bytes]) -> None:
        """A line that is too long is left out whole, since cutting it could hide a secret from the log's masking."""
        with output:
            was_cut = False
            while line := output.readline(LONGEST_LINE):
                is_cut = len(line) == LONGEST_LINE and not line.endswith(b"\n")
                if not was_cut and self._lines_left > 0:
                    self._lines_left -= 1
                    text = "(a line that is too long to show)" if is_cut else line.decode(errors="replace").rstrip()
                    log.info("%s printed: %s", self._function, text)
                was_cut = is_cut


def _start(function: UserFunction) -> tuple[Connection, subprocess.Popen[bytes]]:
    ours, theirs = Pipe()
    # -P keeps the user's files from standing in for modules that the child needs. -B leaves no stale bytecode.
    program = [sys.executable, "-PBu", str(Path(__file__).with_name("child.py"))]
    with theirs:
        return ours, subprocess.Popen(
            [*program, str(theirs.fileno()), str(function.folder), function.module, function.name],
            cwd=function.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )


def _edited_at(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return None
