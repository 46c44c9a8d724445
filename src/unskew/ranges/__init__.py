"""Claiming and cutting, for every source of a map task."""
