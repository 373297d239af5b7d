"""Priors for many coordinates, where only some structure lets rows learn from each other."""
