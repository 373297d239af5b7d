"""Errors, array checks, files and threads: what every layer uses."""
