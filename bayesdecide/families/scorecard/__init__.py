"""Scorecards: the log odds are a sum of terms, one or a few for each column."""
