"""How a peer learns: one file for each method, written on the interface in `peer.api`."""
