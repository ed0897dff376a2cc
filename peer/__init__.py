"""One peer as an OS process, and the host that forks the peers of one machine."""
