"""Prints the ten commonest words, by two shuffles in a row. Usage: python top_words.py PATH..."""

import operator
import sys

import unskew

words = unskew.read_text(sys.argv[1:]).flat_map(lambda line: line.lower().split())
counts = words.map(lambda word: (word, 1)).reduce_by_key(operator.add)
for word, count in counts.sort(lambda pair: (-pair[1], pair[0])).limit(10).collect():
    print(f"{count:>9} {word!r}")
