"""Correlates the events of an `all` trigger. It does no I/O and has no clock but the blocks'."""

from rflow.streams.correlation.correlator import Correlator
from rflow.streams.correlation.outcomes import Completed, Failed, Note, Outcome, TimedOut, Trace, Verdict

__all__ = ["Completed", "Correlator", "Failed", "Note", "Outcome", "TimedOut", "Trace", "Verdict"]
