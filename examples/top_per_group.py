"""Keeps the ten highest rows of each group. The top of the slices' tops is the group's top.

Usage: python top_per_group.py OUTPUT CSV GROUP SCORE    (the last two name columns)
"""

import sys

import unskew


def top_ten(rows):
    return rows.slice(0, 10)


output, path, group, score = sys.argv[1:]
table = unskew.read_csv(path, nulls=["", "NA"])
tops = table.map_groups(group, top_ten, order_by=(score, "descending"), merge=top_ten)
print(tops.write_csv(output).report)
