"""Lists the files that each word is in, as JSON Lines.

Usage: python inverted_index.py OUTPUT PATH...
"""

import re
import sys

import unskew


def postings(named_line):
    path, line = named_line
    for word in re.findall(r"\w+", line.lower()):
        yield word, path


def distinct_paths(word, paths):
    for path in dict.fromkeys(paths):
        yield word, path


def entry(word, paths):
    yield {"word": word, "files": list(dict.fromkeys(paths))}


output, *paths = sys.argv[1:]
lines = unskew.read_text(paths, errors="replace", include_path=True)
index = lines.flat_map(postings).reduce_groups(distinct_paths, combine=distinct_paths, merge=entry)
print(index.write_jsonl(output).report)
