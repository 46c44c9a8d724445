"""Who runs what, as a pure state machine."""
