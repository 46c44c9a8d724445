"""Runs a job's stages as tasks, and recovers what is lost."""
