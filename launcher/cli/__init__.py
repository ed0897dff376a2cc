"""The `launcher` command, and what it prints."""

from launcher.cli.commands import main

__all__ = ["main"]
