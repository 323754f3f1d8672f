"""Benchmarks: `python -m rflow.ops.bench [NAME...]`. Each one checks its results before it reports a figure."""
