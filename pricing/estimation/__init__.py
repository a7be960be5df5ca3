"""Demand estimation from sales records."""
