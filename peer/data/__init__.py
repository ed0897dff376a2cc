"""Reading users' data, and dividing it among peers."""
