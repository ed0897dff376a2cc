"""From what the user asked for to `run.json`."""
