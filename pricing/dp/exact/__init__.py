"""Solvers that tabulate every state: one typology at a time, or all typologies jointly."""
