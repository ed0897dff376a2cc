"""Who sends a model to whom, and when a round may close."""
