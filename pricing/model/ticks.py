"""Money as integer ticks, so that comparing revenue with a target has no floating-point error."""

import math
from collections.abc import Iterable
from fractions import Fraction

MAX_TICKS = 2**50


def as_fraction(amount: float) -> Fraction:
    """Return the intended rational value of `amount`: 1/10 for 0.1, and 1/3 for 0.3333333333333333."""
    approximation = Fraction(amount).limit_denominator(10**6)
    return approximation if math.isclose(approximation, amount, rel_tol=1e-15) else Fraction(repr(float(amount)))


def compute_fraction_gcd(amounts: Iterable[Fraction]) -> Fraction:
    """Return the greatest common divisor of `amounts`, or 1 if all are 0."""
    fractions = [amount for amount in amounts if amount]
    if not fractions:
        return Fraction(1)
    return Fraction(
        math.gcd(*(amount.numerator for amount in fractions)), math.lcm(*(amount.denominator for amount in fractions))
    )


def compute_price_tick(prices: Iterable[Fraction], max_revenue: Fraction) -> Fraction:
    """Return the GCD of `prices`, increased if `max_revenue` in ticks would not be exact as a float."""
    return max(compute_fraction_gcd(prices), max_revenue / MAX_TICKS)
