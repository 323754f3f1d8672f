"""`make soak`: steady traffic and reorgs under a short retention. Memory and rflow's own tables must stay flat."""

import argparse
import tempfile
import time

import psutil

from tests.chaos.faults import reorg
from tests.chaos.verdict import judge_effects, settle
from tests.chaos.world import World

SETTINGS = "kafka: { retention: 2m }\nretention: { runs: 2m, claims: 2m }\n"
TABLES = ("checkpoints", "outbox", "findings", "claims", "runs", "blocks", "held_events", "composite_queue", "payments")
SAMPLE_SECONDS = 20
GROWTH_ALLOWED = {"memory MB": (1.05, 5)}  # a factor and a margin
ROWS_ALLOWED = (1.3, 30)


def sample(world):
    tops = [psutil.Process(role.pid) for role in world.roles]
    memory = sum(process.memory_full_info().pss for top in tops for process in (top, *top.children(recursive=True)))
    counts = world.project.sql("SELECT " + ", ".join(f"(SELECT count(*) FROM rflow.{table})" for table in TABLES))
    return {"memory MB": memory // 2**20, **dict(zip(TABLES, counts[0], strict=True))}


def run(folder, minutes):
    """The second quarter's peaks, when retention has set in, against the last quarter's."""
    with World(folder, 1, SETTINGS) as world:
        world.busy, samples, end = True, [], time.monotonic() + minutes * 60
        while time.monotonic() < end:
            time.sleep(SAMPLE_SECONDS)
            reorg(world)
            samples.append(sample(world))
            print(time.strftime("%X"), samples[-1], flush=True)
        settle(world)
        events, webhooks = sum(map(len, judge_effects(world))), world.webhook.keys
        print(f"{events} events in {world.home.head} blocks; {len(webhooks)} webhooks, {len(set(webhooks))} keys")
    quarter = len(samples) // 4
    for name in samples[0]:
        early, late = (max(one[name] for one in part) for part in (samples[quarter : 2 * quarter], samples[-quarter:]))
        print(f"{name}: {early} in the second quarter, {late} in the last")
        factor, margin = GROWTH_ALLOWED.get(name, ROWS_ALLOWED)
        assert late <= early * factor + margin, f"{name} grows"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    run(tempfile.mkdtemp(prefix="rflow-soak-"), parser.parse_args().minutes)
