"""Grids of runs, and their summaries."""
