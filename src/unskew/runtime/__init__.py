"""Coordinator, node and workers."""
