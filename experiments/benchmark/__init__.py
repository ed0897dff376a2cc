"""Remnant's speed, memory and scale, as ratios measured in one run: `python -m experiments.benchmark -h`."""
