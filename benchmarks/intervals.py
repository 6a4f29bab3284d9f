"""How often each 89% interval holds a known truth, on simulated data.

python benchmarks/intervals.py [scorecards] [classifiers] [clusters] [regression] [coin] [costs]
"""

import sys

from coverage_costs import costs
from coverage_models import classifiers, clusters, coin, regression
from coverage_scorecards import scorecards
from harness import chosen, report

PARTS = (scorecards, classifiers, clusters, regression, coin, costs)
LEAST, MOST = 0.84, 0.97

if __name__ == "__main__":
    outside = []
    for name, part in chosen({part.__name__: part for part in PARTS}).items():
        report(f"Coverage of 89% intervals: {name}", rows := part())
        outside += [row for row in rows if not LEAST <= row["coverage"] <= MOST]
    if outside:
        report(f"Outside {LEAST:.0%} to {MOST:.0%}", outside)
    sys.exit(bool(outside))
