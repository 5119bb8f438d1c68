"""Polynomials as text, in ordinary notation."""

import numpy as np


def maximum_text(
    exponents: np.ndarray, coefficients: np.ndarray, max_terms: int | None = None
) -> str:
    d = exponents.shape[1]
    names = ["", *("xyz"[:d] if d <= 3 else (f"x{i + 1}" for i in range(d)))]
    terms = [sum_text(row, names) for row in np.c_[coefficients, exponents][:max_terms]]
    if len(terms) < len(coefficients):
        terms.append(f"... {len(coefficients) - len(terms):,} more")
    return f"max({', '.join(terms)})" if len(terms) > 1 else "".join(terms) or "-inf"


def sum_text(factors: np.ndarray, names: list[str]) -> str:
    text = ""
    for factor, name in zip(factors, names, strict=True):
        if factor:
            size = f"{abs(factor):.6g}"
            text += f" {'-' if factor < 0 else '+'} {'' if name and size == '1' else size}{name}"
    return ("-" if text.startswith(" -") else "") + text[3:] or "0"
