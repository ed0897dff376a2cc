"""What a run leaves on disk, and how its logs become a summary."""
