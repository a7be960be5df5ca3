"""Builders that convert DataFrames into Altair charts."""
