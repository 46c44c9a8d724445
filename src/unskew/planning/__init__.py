"""Sampling, estimates, partitioners and tiling, as pure functions."""

from unskew.planning.plans import Plan, plan

__all__ = ["Plan", "plan"]
