"""Key encoding, runs, indexes and merging.

    input      map tasks          runs: sorted, indexed      spans         reduce tasks
    split 0 -> map, combine  ->   |a a|b|H H H H H|x y z|    [a .. H]  ->  any worker
    split 1 -> map, combine  ->   |a|b b|H H H H|x|y y z|    [H .. z]  ->  any worker

Every shuffled record has a position, which is a prefix, its key and its `order_by` value, as bytes
that compare with `memcmp`. A map task writes runs, which are files sorted by position. A reduce
task merges one span of positions from all the runs, as a stream. A partitioner only chooses the
prefixes, and tiles the positions with spans.
"""
