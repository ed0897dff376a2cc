"""The training that every contender does in a round."""

STEPS, BATCH, RATE = 3, 8, 0.01
