"""`make chaos`: faults one after another, drawn from a seed, while traffic flows."""

import argparse
import tempfile
import time
from collections import Counter

from tests.chaos.edits import reload_project
from tests.chaos.faults import FAULTS
from tests.chaos.verdict import judge, release_payments, settle
from tests.chaos.world import World


def run(folder, seed, faults, long_share=None, once=()):
    """Every kind comes once before any is drawn by weight. Returns the faults by kind, and what was compared."""
    with World(folder, seed) as world:
        rng, counts = world.rng, Counter()
        weights = [0 if fault.__name__ in once else weight for fault, weight in FAULTS.items()]
        plan = [*rng.sample(list(FAULTS), len(FAULTS)), *rng.choices(list(FAULTS), weights, k=faults)][:faults]
        world.busy = True
        world.long_share = long_share or world.long_share
        for number, fault in enumerate(plan, 1):
            time.sleep(rng.uniform(0.1, 1))
            print(f"{time.strftime('%X')} fault {number}: {fault.__name__} {fault(world)}", flush=True)
            counts[fault.__name__] += 1
            world.restart_refused_starts()
            if world.restored:  # a runner that starts slowly sets its hold some faults later
                release_payments(world)
        if not world.has_extra:
            reload_project(world, with_extra=True)
        began = time.monotonic()
        settle(world)
        return counts, judge(world) | {
            "long faults told once": world.pager.faults_told,
            "seconds to settle": round(time.monotonic() - began),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--long-share", type=float, help="the share of faults that outlast `health.after`")
    names = [fault.__name__ for fault in FAULTS]
    parser.add_argument("--once", nargs="+", default=(), choices=names, help="kinds of fault that come only once")
    options = parser.parse_args()
    folder = tempfile.mkdtemp(prefix="rflow-chaos-")
    print(f"seed {options.seed}; each process's log is in {folder}")
    for counted in run(folder, options.seed, options.faults, options.long_share, options.once):
        print(", ".join(f"{name}: {count}" for name, count in counted.items()))
    print("No run, payment or exported log lost or doubled, and no stall.")
