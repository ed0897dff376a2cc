"""Data, models and training. Knows nothing of rounds or sockets."""
