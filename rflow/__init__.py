"""rflow runs a workflow exactly once when something happens on an EVM chain."""
