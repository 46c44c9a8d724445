"""One machine: its worker processes, their heartbeats and messages, and its scratch folder."""
