"""Takes claimed runs through their steps."""

from rflow.sinks.runner.service import run_runner

__all__ = ["run_runner"]
