"""Sockets and keys."""
