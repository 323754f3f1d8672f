"""Runs the real thing under seeded faults, or for a long time, and compares what it did with a model of the chains."""
