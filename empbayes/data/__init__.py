"""Rows, the user's tables, and ways to compress them."""
