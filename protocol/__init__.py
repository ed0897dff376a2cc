"""What processes agree on. No torch, sockets, clock or file access."""
