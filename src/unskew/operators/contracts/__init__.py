"""Checks that a `merge`, a `combine` or an `op` gives one result however a group is sliced.

    map tasks           driver                 the step's first reduce task
    sample some keys -> picks a few of them -> runs their heads whole and in slices, and compares

A right job must never fail, so whatever is in doubt passes.
"""
