"""Stands for any tool: reads orders as CSV on stdin, and writes each region's total."""

import csv
import sys
from collections import Counter

totals: Counter[str] = Counter()
for order in csv.DictReader(sys.stdin):
    totals[order["region"]] += int(order["amount"])
csv.writer(sys.stdout, lineterminator="\n").writerows([("region", "total"), *sorted(totals.items())])
