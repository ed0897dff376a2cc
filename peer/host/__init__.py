"""The process that prepares a machine's peers, forks them and scores them."""
