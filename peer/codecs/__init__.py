"""How what a method shares becomes few bytes, and comes back. One file for each codec."""
