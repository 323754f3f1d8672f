"""Sending a transaction exactly once."""

from rflow.sinks.payments.orders import Order, Pending
from rflow.sinks.payments.paying import Payments

__all__ = ["Order", "Payments", "Pending"]
