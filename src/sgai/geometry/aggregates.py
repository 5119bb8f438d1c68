"""What a model keeps of a column of numbers. None of it is the value of one row's cell."""

import numpy as np

# Up to this ratio of a column's size to its spread, float32 resolves a thousandth of the spread.
MAX_SIZE_TO_SPREAD = 2**14
SAMPLED_VALUES, MIN_SAMPLED_ROWS = 2**20, 100


def sampled_rows(n_rows: int, n_columns: int) -> np.ndarray:
    size = max(SAMPLED_VALUES // n_columns, MIN_SAMPLED_ROWS)
    return np.sort(np.random.default_rng(0).choice(n_rows, min(size, n_rows), replace=False))


def medians(values: np.ndarray) -> np.ndarray:
    """(d,) from (n, d) with NaN for gaps. 0 for a column with under two values.

    A middle value that only one row has is replaced by its mean with the next greater one.

    >>> medians(np.array([[1, 1], [2, 2], [4, 2], [np.nan, 9]])).tolist()
    [3.0, 2.0]
    """
    ordered, n = np.sort(values, 0), (~np.isnan(values)).sum(0)  # NaN comes last
    ranks = ((n - 1) // 2 + np.array([[-1], [0], [1]])) % len(values)
    below, middle, above = ordered[ranks, np.arange(len(n))]
    is_shared = (n % 2 == 1) & (below == middle)
    return np.where(n < 2, 0, np.where(is_shared, middle, (middle + above) / 2))


def large_offsets(values: np.ndarray) -> np.ndarray | None:
    """(d,) round numbers to subtract from columns that float32 would blur, such as meter readings.

    They are 0 for the other columns, and None stands for all 0.

    >>> large_offsets(np.array([[1_700_000_012.0, 1], [1_700_000_040, 2], [1_699_999_990, 4]]))
    array([1.7e+09, 0.0e+00])
    """
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    centre = medians(values)
    distances = np.abs(values - centre)
    spread = medians(np.where(distances > 0, distances, np.nan))
    # What varies by no more than rounding in float64 is constant.
    is_far = (np.abs(centre) > MAX_SIZE_TO_SPREAD * spread) & (spread > 1e-14 * np.abs(centre))
    if not is_far.any():
        return None
    unit = 10 ** np.ceil(np.log10(10 * np.where(is_far, spread, 1)))
    return np.where(is_far, np.round(centre / unit) * unit, 0)
