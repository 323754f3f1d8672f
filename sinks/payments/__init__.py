"""Sending a transaction exactly once."""

from rflow.sinks.payments.orders import Order, Pending

__all__ = ["Order", "Pending"]
