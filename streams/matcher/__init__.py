"""Turns one network's segments and reorgs into rows and findings. Pure: all its state is in `MatcherTables`."""

from rflow.streams.matcher.matcher import Effect, Gap, Matcher, MatcherTables, Rows

__all__ = ["Effect", "Gap", "Matcher", "MatcherTables", "Rows"]
