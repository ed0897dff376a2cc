"""Readers of the files that users bring: topologies, schedules, traces and owners."""
