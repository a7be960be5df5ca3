"""Conversion of a seller's file into one row per product and period."""
