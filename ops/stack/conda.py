"""Installs conda-forge packages: `python -m rflow.ops.stack.conda PREFIX DOWNLOADS SPEC...`.

It is a process of its own so that rflow never loads the solver, and Ctrl-C can end a download.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        [os.environ.get("RFLOW_CONDA_CHANNEL") or "conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # The solver's native threads can crash an interpreter that is shutting down.
    os._exit(0)
