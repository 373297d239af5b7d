"""Priors whose location and scale depend on covariates and on the noise level."""
