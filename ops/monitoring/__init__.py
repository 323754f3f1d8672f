"""Health, metrics, progress and stall alerts of a running `rflow run`."""
