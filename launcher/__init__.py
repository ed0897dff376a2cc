"""What the user types. Never imports torch."""
