"""Distributions of theta, and their posteriors."""
