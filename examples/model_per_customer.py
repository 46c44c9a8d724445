"""Fits a line to each customer's rows. A fit needs its whole group, so the largest start first.

Usage: python model_per_customer.py OUTPUT CSV CUSTOMER X Y    (the last three name columns)
"""

import sys

import numpy as np

import unskew

output, path, customer, x, y = sys.argv[1:]


def fit(rows):
    known = ~np.isnan(rows["x"]) & ~np.isnan(rows["y"])
    if len(np.unique(rows["x"][known])) < 2:
        unskew.increment("customers with too little data")
        return None
    slope, intercept = np.polyfit(rows["x"][known], rows["y"][known], deg=1)
    return {"rows": known.sum(), "slope": slope, "intercept": intercept}


table = unskew.read_csv(path, types={x: float, y: float}, nulls=["", "NA"])
models = table.select(customer, x=x, y=y).map_groups(customer, fit, format="numpy")
print(models.write_csv(output).report)
