"""Writes an artifact beside each Vyper source: `make contracts`, which passes the compiler's path."""

import json
import subprocess
import sys
from pathlib import Path


def build(vyper: str, source: Path) -> None:
    abi, bytecode = subprocess.check_output([vyper, "-f", "abi,bytecode", source], text=True).splitlines()
    entries = json.loads(abi)
    for entry in entries:
        for argument in entry["inputs"]:
            argument["name"] = argument["name"].removeprefix("_")  # Vyper cannot spell ERC-20's `from`.
    source.with_suffix(".json").write_text(json.dumps({"abi": entries, "bytecode": bytecode}, indent=1) + "\n")


if __name__ == "__main__":
    for source in Path(__file__).parent.glob("*.vy"):
        build(sys.argv[1], source)
