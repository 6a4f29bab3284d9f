"""Averaging a loss over the outcome, both overall and within each draw of the parameters.

`grid` covers a numeric outcome's range with cells, and `masses` finds each cell's probability in
each draw. `quantities` turns those into nodes and weights, and `rules` sums a loss over them.
"""
