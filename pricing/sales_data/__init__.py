"""Demand estimation and price recommendations from a sales log."""
