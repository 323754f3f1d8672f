"""Vyper contracts for the demo and tests, each beside its compiled artifact."""
