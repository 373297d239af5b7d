"""The convex problem, the passes over its rows, and the loop that solves it."""
