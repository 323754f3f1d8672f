"""One run's steps, rehearsed with stand-ins for their effects."""

from rflow.sinks.engine.rehearsal import Rehearsal, StepStandIns


def rehearse(project, run, outputs=None):
    """The report of each step. `outputs` stands in for what steps would return, by id."""
    rehearsal = Rehearsal(project, run, StepStandIns(outputs or {}))
    rehearsal.advance()
    return rehearsal.reports
