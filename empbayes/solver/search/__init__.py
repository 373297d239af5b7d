"""The search for the local maxima of the direction function."""
