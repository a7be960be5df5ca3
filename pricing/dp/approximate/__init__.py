"""Bounds and policies for large problems: relaxations, decompositions and the fluid problem."""
