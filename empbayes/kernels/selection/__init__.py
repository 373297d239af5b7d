"""Noise as it is seen in a table that holds only some rows: p(y | theta) × chance(y) / P(kept | theta)."""
