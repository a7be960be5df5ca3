"""Exact and Monte Carlo policy evaluation under a known demand model."""
