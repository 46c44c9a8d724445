"""Twenty machines on a few cores: real workers, each held to a share of a core from outside."""
