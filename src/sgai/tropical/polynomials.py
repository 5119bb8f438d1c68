"""Max-plus polynomials and their quotients. + is ⊕, the maximum, and * is ⊗, the sum."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
import torch

from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array, float_array
from sgai.tropical import hulls
from sgai.tropical.curves import Curve, cells_and_curve, subdivision_of
from sgai.tropical.polytopes import Polytope, pairwise_sums

CHUNK_ENTRIES = 1 << 20


class Polynomial:
    """The max-plus polynomial f(x) = max_i (c_i + α_iᵀx), with real exponents.

    With another polynomial or a number, `+` is the maximum ⊕, `*` is the sum ⊗, and `/` subtracts
    and gives a Rational. `f ** a` is a · f(x). `len(f)` is the number of terms.

    Parameters
    ----------
    exponents : array or tensor of shape (n_terms, d)
        The vectors α_i.
    coefficients : array or tensor of shape (n_terms,)
        The numbers c_i. A term with the coefficient −∞, the tropical zero, is dropped.

    Attributes
    ----------
    exponents : ndarray of shape (n_terms, d)
        The exponents of the remaining terms, in float64.
    coefficients : ndarray of shape (n_terms,)
        Their coefficients.
    dimension : int
        d, the number of variables.

    Examples
    --------
    >>> x, y = Polynomial.variables(2)
    >>> print((x + y + 0) * x**2 * 1.5)
    max(1.5 + 3x, 1.5 + 2x + y, 1.5 + 2x)
    """

    __array_ufunc__ = None  # makes a NumPy scalar on the left defer to __radd__ and the like

    def __init__(self, exponents: Any, coefficients: Any) -> None:
        powers = finite_array("exponents", exponents, "terms", "d")
        constants = float_array("coefficients", coefficients, len(powers))
        if not (constants < np.inf).all() or powers.shape[1] == 0:
            raise InputError("a polynomial needs a variable, and coefficients below infinity")
        is_term = constants > -np.inf  # −∞ is the tropical zero
        self.exponents, self.coefficients = powers[is_term], constants[is_term]

    @staticmethod
    def variables(dimension: int) -> list["Polynomial"]:
        """The polynomials x_1, …, x_d, for d = `dimension`."""
        return [Polynomial([row], [0]) for row in np.eye(dimension)]

    @property
    def dimension(self) -> int:
        """The number of variables."""
        return self.exponents.shape[1]

    def __len__(self) -> int:
        return len(self.coefficients)

    def __call__(self, points: Any) -> Any:
        """The (n_points,) values at `points` of shape (n_points, d), computed in float64.

        A tensor gives a tensor, without gradients; anything else gives an ndarray.
        """
        return match_input_type(
            points, values_at(self, float_array("points", points, "n", self.dimension))
        )

    def pruned(self) -> "Polynomial":
        """The same function without redundant terms: one monomial for each linear region."""
        return from_lifted(lifted(self)[hulls.upper_vertices(lifted_for_hull(self))])

    def newton_polytope(self) -> Polytope:
        """The convex hull of the exponents α_i, in d dimensions."""
        return Polytope(self.exponents)

    def lifted_polytope(self) -> Polytope:
        """The convex hull of the points (α_i, c_i), in d + 1 dimensions."""
        return Polytope(lifted(self))

    def dual_subdivision(self) -> list[np.ndarray]:
        """The cells into which the lifted polytope's upper faces divide the Newton polytope.

        Each cell is an ndarray of shape (n_corners,), of row indices into `exponents`. For d = 2
        the corners are in anticlockwise order.
        """
        return subdivision_of(lifted_for_hull(self))

    def curve(self) -> Curve:
        """The tropical curve, where two or more monomials attain the maximum; for d = 2 only.

        The Curve has `vertices` of shape (n_vertices, 2), and lists of `edges`, `rays` and `lines`.
        """
        if self.dimension != 2:
            raise InputError(f"a curve needs 2 variables; this polynomial has {self.dimension}")
        return cells_and_curve(lifted_for_hull(self))[1]

    def __add__(self, other: "Polynomial | float") -> "Polynomial":
        if not isinstance(other, Polynomial | Real):
            return NotImplemented
        return combine_like_terms(np.r_[lifted(self), lifted(as_polynomial(other, self.dimension))])

    def __mul__(self, other: "Polynomial | float") -> "Polynomial":
        if not isinstance(other, Polynomial | Real):
            return NotImplemented
        return combine_like_terms(
            pairwise_sums(lifted(self), lifted(as_polynomial(other, self.dimension)))
        )

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, power: float) -> Any:
        """`power` · f(x). It is a Rational if `power` is negative and f has several terms."""
        if power < 0 and len(self) != 1:
            return 0 / self**-power
        return (
            combine_like_terms(power * lifted(self)) if power else as_polynomial(0, self.dimension)
        )

    def __truediv__(self, other: Any) -> "Rational":
        return as_rational(self, self.dimension) / other

    def __rtruediv__(self, other: float) -> "Rational":
        return as_rational(other, self.dimension) / self

    def __repr__(self) -> str:
        return maximum_text(self.exponents, self.coefficients, max_terms=12)

    def __str__(self) -> str:
        return maximum_text(self.exponents, self.coefficients)


class Rational:
    """The tropical quotient of two polynomials: numerator(x) − denominator(x).

    It has the operators of Polynomial, and each gives a Rational.

    Parameters
    ----------
    numerator : Polynomial
        In d variables.
    denominator : Polynomial
        In d variables, with at least one term.

    Attributes
    ----------
    numerator, denominator : Polynomial
        As given.
    dimension : int
        d, the number of variables.
    """

    __array_ufunc__ = None

    def __init__(self, numerator: Polynomial, denominator: Polynomial) -> None:
        self.numerator = numerator
        self.denominator = as_polynomial(denominator, numerator.dimension)
        if not len(self.denominator):
            raise InputError("cannot divide by the tropical zero, −∞")

    @property
    def dimension(self) -> int:
        """The number of variables."""
        return self.numerator.dimension

    def __call__(self, points: Any) -> Any:
        """The (n_points,) values at `points` of shape (n_points, d). A tensor gives a tensor."""
        array = float_array("points", points, "n", self.dimension)
        return match_input_type(
            points, values_at(self.numerator, array) - values_at(self.denominator, array)
        )

    def pruned(self) -> "Rational":
        """The same function, with the numerator and the denominator each pruned."""
        return Rational(self.numerator.pruned(), self.denominator.pruned())

    def __add__(self, other: Any) -> "Rational":
        f, g = self, as_rational(other, self.dimension)
        top = f.numerator * g.denominator + g.numerator * f.denominator
        return Rational(top, f.denominator * g.denominator)

    def __mul__(self, other: Any) -> "Rational":
        f, g = self, as_rational(other, self.dimension)
        return Rational(f.numerator * g.numerator, f.denominator * g.denominator)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, power: float) -> "Rational":
        top, bottom = self.numerator ** abs(power), self.denominator ** abs(power)
        return Rational(top, bottom) if power >= 0 else Rational(bottom, top)

    def __truediv__(self, other: Any) -> "Rational":
        return self * as_rational(other, self.dimension) ** -1

    def __rtruediv__(self, other: Any) -> "Rational":
        return self**-1 * other

    def __repr__(self) -> str:
        return f"({self.numerator!r}) - ({self.denominator!r})"

    def __str__(self) -> str:
        return f"({self.numerator}) - ({self.denominator})"


def lifted(f: Polynomial) -> np.ndarray:
    """A row (α, c) for each term."""
    return np.c_[f.exponents, f.coefficients]


def lifted_for_hull(f: Polynomial) -> np.ndarray:
    """`lifted`, with a warning if the coefficients span too wide a range for a hull to resolve."""
    sizes = np.abs(f.coefficients[f.coefficients != 0])
    if len(sizes) and sizes.max() > 1e9 * max(sizes.min(), 1):
        warnings.warn(
            f"beside a coefficient of size {sizes.max():.3g}, monomials that win by less than "
            f"{sizes.max() * hulls.TOLERANCE:.1g} may be lost; write -inf for an absent term",
            stacklevel=3,
        )
    return lifted(f)


def from_lifted(rows: np.ndarray) -> Polynomial:
    return Polynomial(rows[:, :-1], rows[:, -1])


def combine_like_terms(rows: np.ndarray) -> Polynomial:
    """Keeps the largest coefficient of each exponent, and sorts by descending exponent."""
    rows = rows[np.lexsort(-rows.T[::-1])]
    return from_lifted(rows[np.diff(rows[:, :-1], axis=0, prepend=np.inf).any(1)])


def as_polynomial(value: Any, dimension: int) -> Polynomial:
    if isinstance(value, Real):
        return Polynomial(np.zeros((1, dimension)), [value])
    if not isinstance(value, Polynomial):
        raise TypeError(f"expected a tropical polynomial or a number; got {type(value).__name__}")
    if value.dimension != dimension:
        raise InputError(f"cannot combine {dimension} variables with {value.dimension}")
    return value


def as_rational(value: Any, dimension: int) -> Rational:
    if isinstance(value, Rational):
        return value
    return Rational(as_polynomial(value, dimension), as_polynomial(0, dimension))


def values_at(f: Polynomial, points: np.ndarray) -> np.ndarray:
    chunks = np.array_split(points, len(points) * len(f) // CHUNK_ENTRIES + 1)
    return np.concatenate(
        [(chunk @ f.exponents.T + f.coefficients).max(1, initial=-np.inf) for chunk in chunks]
    )


def match_input_type(points: Any, values: np.ndarray) -> Any:
    """`values` as a tensor on the device of `points` if that is a tensor; otherwise unchanged."""
    if not isinstance(points, torch.Tensor):
        return values
    dtype = points.dtype if points.is_floating_point() else torch.float64
    return torch.from_numpy(values).to(points.device, dtype)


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
