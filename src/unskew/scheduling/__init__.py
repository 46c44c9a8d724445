"""Who runs what, as a pure state machine."""

# Here, so that checking a name does not load the scheduler before the workers have started.
POLICY_NAMES = ("fifo", "fair", "fcs")
