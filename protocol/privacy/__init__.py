"""What a privacy budget buys, and what has been spent. Peers and the launcher both need it."""
