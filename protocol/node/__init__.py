"""One peer's state machine. It does no I/O."""
