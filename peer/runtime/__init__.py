"""One peer's process: its two threads and its files."""
