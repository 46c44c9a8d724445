"""The caller's process as a job takes it along: its modules, their values and its settings."""
