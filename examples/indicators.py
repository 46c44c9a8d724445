"""Indicators for each ticker: python examples/indicators.py trades.csv out

The file has the columns ticker, time and price. `window` gives the indicators that it has kernels
for. An exponential mean depends on every earlier price, so `scan_groups` carries it along.
"""

import sys

import numpy as np

import unskew

WEIGHT = 2 / (26 + 1)


def exponential_mean(mean, trades):
    means = []
    for price in trades["price"].tolist():
        mean = price if mean is None else mean + WEIGHT * (price - mean)
        means.append(mean)
    return mean, {**trades, "ema": np.array(means, float)}


source, output = sys.argv[1:]
trades = unskew.read_csv(source).window(
    "ticker", order_by="time", hourly=("price", "rolling_mean", "1h"), peak=("price", "cummax")
)
trades.scan_groups("ticker", exponential_mean, state=None, format="numpy").write_csv(output)
