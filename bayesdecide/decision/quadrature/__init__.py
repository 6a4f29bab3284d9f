"""Averaging a loss over the outcome, both overall and within each draw of the parameters."""
