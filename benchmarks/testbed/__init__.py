"""Twenty machines on a few cores: real workers, each held to a share of a core from outside.

The driver is not held back, so planning is cheaper than on a cluster, and there is no network. A
worker may be stopped for 70 ms before it answers a cut, so every phase ends with some idle time.
Keys follow Zipf's law, in which rank r has the weight r^-skew. The real text for `paper --text` is
GCIDE, which Debian's `dict-gcide` installs as /usr/share/dictd/gcide.dict.dz.
"""
