"""Means with 95% t intervals over seeds, the paired t test, and Holm's correction."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

ROUNDING = 1e-12  # equal differences of accuracies differ by about 1e-16 as floats


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample standard deviation, given two or more values
    n: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values), deviation, len(values))

    @property
    def margin(self) -> float | None:
        """Half the width of the mean's 95% interval."""
        from scipy.special import stdtrit  # slow to import, for `--help`

        if self.deviation is None:
            return None
        return float(stdtrit(self.n - 1, 0.975)) * self.deviation / math.sqrt(self.n)

    @property
    def p_value(self) -> float | None:
        """Two-sided, for a true mean of 0. On differences by seed, this is the paired t test."""
        from scipy.special import stdtr

        # Equal values say nothing of their noise.
        if self.deviation is None or self.deviation < ROUNDING:
            return None
        t = self.mean / self.deviation * math.sqrt(self.n)
        return float(2 * stdtr(self.n - 1, -abs(t)))

    def text(self, unit: float = 100, form: str = ".2f") -> str:
        margin = "" if self.margin is None else f" ± {unit * self.margin:{form.lstrip('+')}}"
        return f"{unit * self.mean:{form}}{margin}"


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """The adjusted values. Those that are None are no tests, and do not count.

    >>> holm([0.04, None, 0.01, 0.03])
    [0.06, None, 0.03, 0.06]
    """
    tests = sorted((p, i) for i, p in enumerate(p_values) if p is not None)
    adjusted, greatest = list(p_values), 0.0
    for rank, (p, i) in enumerate(tests):
        adjusted[i] = greatest = max(greatest, min((len(tests) - rank) * p, 1.0))
    return adjusted
