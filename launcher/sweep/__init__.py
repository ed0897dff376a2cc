"""`launcher sweep`: many runs from one file."""
