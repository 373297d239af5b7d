"""Corrections to the stated noise."""
