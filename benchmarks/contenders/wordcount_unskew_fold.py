import operator
import sys
from collections.abc import Iterator

import unskew


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


source, output = sys.argv[1:]
unskew.read_text(source).flat_map(words).reduce_by_key(operator.add).write_text(output)
