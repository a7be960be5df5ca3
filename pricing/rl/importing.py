"""Import of Stable-Baselines3 that preserves the global random state, which the import would otherwise advance."""

from functools import cache

from pricing.utils.random_state import preserve_rng_state


@cache
def import_stable_baselines3() -> None:
    with preserve_rng_state():
        import stable_baselines3  # noqa: F401
