"""Numbers as they are written in sentences and tables."""

import math


def number(value: float, digits: int = 3) -> str:
    """A number with that many significant digits, and an exponent only if it is extreme."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞" if value > 0 else "−∞"
    if value == 0:
        return "0"
    rounded = f"{value:.{digits - 1}e}"
    exponent = int(rounded.partition("e")[2])
    plain = f"{float(rounded):,.{max(digits - 1 - exponent, 0)}f}"
    return (plain if -5 <= exponent < 9 else rounded).replace("-", "−")


def with_interval(estimate: float, lower: float, upper: float) -> tuple[str, str]:
    """An estimate and its interval, with enough digits to tell the interval's ends apart."""
    digits = 3
    if 0 < upper - lower < abs(estimate) < math.inf:
        size, width = (math.floor(math.log10(x)) for x in (abs(estimate), upper - lower))
        digits = min(max(3, size - width + 2), 8)
    if math.isnan(lower) and math.isnan(upper):
        return number(estimate), "–"
    return number(estimate, digits), f"{number(lower, digits)} to {number(upper, digits)}"
