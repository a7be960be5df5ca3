"""Compiled Bellman updates. Tests check them against the reference in `dp/backward_induction.py`."""
