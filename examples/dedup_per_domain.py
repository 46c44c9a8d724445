"""Keeps the first of a domain's pages that differ only in case, spacing, digits or punctuation.

Usage: python dedup_per_domain.py OUTPUT JSONL...    (with the fields url and text)
"""

import hashlib
import re
import sys
from urllib.parse import urlsplit

import unskew


def with_domain(page):
    return {"domain": urlsplit(page["url"]).hostname, **page}


def first_copies(pieces):  # a domain may be larger than memory, so it comes in pieces
    seen = set()
    for piece in pieces:
        is_new = []
        for text in piece["text"].to_pylist():
            letters = re.sub(r"[\W\d]+", "", (text or "").casefold())
            digest = hashlib.blake2b(letters.encode(), digest_size=16).digest()
            is_new.append(digest not in seen)
            seen.add(digest)
        unskew.increment("duplicates", is_new.count(False))
        yield piece.filter(is_new)


output, *paths = sys.argv[1:]
pages = unskew.read_jsonl(paths).map(with_domain)
print(pages.map_groups("domain", first_copies, batches=True).write_jsonl(output).report)
