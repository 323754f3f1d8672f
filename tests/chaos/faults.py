"""What can go wrong. Each fault ends by itself, and a killed process is started again as a service manager would."""

import signal
import time
from contextlib import contextmanager, suppress

import psutil

from tests.chaos.world import DEPTH, ROLES


def _family(pid):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def _frozen(pid):
    processes = _family(pid)
    _signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(processes, signal.SIGCONT)


def _wait(world, longest):
    """Mostly brief, and now and then longer than every lease and session."""
    time.sleep(world.rng.uniform(0.1, longest) if world.rng.random() < 0.88 else 13)


def kill_role(world):
    index = world.rng.randrange(len(ROLES))
    world.roles[index].kill9()
    world.roles[index] = world.start(index)
    return ROLES[index]


def kill_worker(world):
    index = world.rng.randrange(len(ROLES))
    _signal(_family(world.roles[index].pid)[1:], signal.SIGKILL)
    return ROLES[index]


def freeze_role(world):
    """Another takes its place meanwhile, so the first wakes as a zombie."""
    index = world.rng.randrange(len(ROLES))
    with _frozen((zombie := world.roles[index]).pid):
        world.roles[index] = world.start(index)
        _wait(world, 3)
    time.sleep(1)
    zombie.kill9()
    return ROLES[index]


def restart_server(world):
    name = world.rng.choice(["kafka", "postgres"])
    processes = _family(world.project.stack.pids()[name])
    _signal(processes, signal.SIGKILL)
    psutil.wait_procs(processes, 2)
    world.project.stack.up()
    return name


def freeze_server(world):
    name = world.rng.choice(["kafka", "postgres"])
    with _frozen(world.project.stack.pids()[name]):
        _wait(world, 2)
    return name


def cut_line(world):
    name = world.rng.choice(sorted(world.lines))
    line = world.lines[name]
    world.rng.choice([line.cut, line.cut, line.freeze])()
    _wait(world, 1.5)
    line.restore()
    return name


def fail_receiver(world):
    world.webhook.status = 503
    time.sleep(world.rng.uniform(0.1, 1.5))
    world.webhook.status = 200
    return "webhook"


def reorg(world):
    chain = world.rng.choice([world.home, world.home, world.away])
    world.reorg(chain, world.rng.randint(1, DEPTH - 1), bring_back=world.rng.random() < 0.6)
    return "home" if chain is world.home else "away"


FAULTS = {
    kill_role: 3,
    kill_worker: 3,
    freeze_role: 2,
    restart_server: 1.5,
    freeze_server: 1,
    cut_line: 3,
    fail_receiver: 0.5,
    reorg: 4,
}
