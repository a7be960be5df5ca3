"""Demand estimation from a sales log: functional form, covariates and uncertainty."""
