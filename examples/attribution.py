"""Revenue by campaign: python examples/attribution.py purchases.csv clicks.csv

Purchases have the columns user, time and amount, and clicks have user, time and campaign. Each
purchase goes to the user's last click in the week before it, if there is one.
"""

import sys

import unskew

purchases, clicks = map(unskew.read_csv, sys.argv[1:])
attributed = purchases.join_asof(clicks, "time", by="user", tolerance="7d")
totals = attributed.aggregate("campaign", revenue=("amount", "sum"), buyers=("user", "nunique"))
for row in totals.sort("revenue", descending=True).collect():
    print(repr(row["campaign"]), row["revenue"], row["buyers"])
