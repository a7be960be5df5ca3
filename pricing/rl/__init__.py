"""Environments, training on Stable-Baselines3, and stored agents."""
