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
from sgai.tropical.printing import maximum_text

CHUNK_ENTRIES = 1 << 20


class Polynomial:
    """f(x) = max_i (c_i + α_iᵀx), for real exponents α of shape (terms, d) and coefficients c.

    >>> x, y = Polynomial.variables(2)
    >>> print((x + y + 0) * x**2 * 1.5)
    max(1.5 + 3x, 1.5 + 2x + y, 1.5 + 2x)
    """

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operation to us

    def __init__(self, exponents: Any, coefficients: Any) -> None:
        powers = finite_array("exponents", exponents, "terms", "d")
        constants = float_array("coefficients", coefficients, len(powers))
        if not (constants < np.inf).all() or powers.shape[1] == 0:
            raise InputError("a polynomial needs a variable, and coefficients below infinity")
        is_term = constants > -np.inf  # −∞ is the tropical zero
        self.exponents, self.coefficients = powers[is_term], constants[is_term]

    @staticmethod
    def variables(dimension: int) -> list["Polynomial"]:
        return [Polynomial([row], [0]) for row in np.eye(dimension)]

    @property
    def dimension(self) -> int:
        return self.exponents.shape[1]

    def __len__(self) -> int:
        return len(self.coefficients)

    def __call__(self, points: Any) -> Any:
        """(n, d) points to (n,) values, computed in float64. A tensor gives a tensor."""
        return like(points, values_at(self, float_array("points", points, "n", self.dimension)))

    def pruned(self) -> "Polynomial":
        """The same function, with one monomial for each linear region."""
        return of_lifted(lifted(self)[hulls.upper_vertices(comparable(self))])

    def newton_polytope(self) -> Polytope:
        return Polytope(self.exponents)

    def lifted_polytope(self) -> Polytope:
        return Polytope(lifted(self))

    def dual_subdivision(self) -> list[np.ndarray]:
        """The corners of each cell, as rows of `exponents`; anticlockwise in the plane."""
        return subdivision_of(comparable(self))

    def curve(self) -> Curve:
        """Where two or more monomials tie for the maximum, in the plane."""
        if self.dimension != 2:
            raise InputError(f"a curve needs 2 variables; this polynomial has {self.dimension}")
        return cells_and_curve(comparable(self))[1]

    def __add__(self, other: "Polynomial | float") -> "Polynomial":
        if not isinstance(other, Polynomial | Real):
            return NotImplemented
        return collected(np.r_[lifted(self), lifted(as_polynomial(other, self.dimension))])

    def __mul__(self, other: "Polynomial | float") -> "Polynomial":
        if not isinstance(other, Polynomial | Real):
            return NotImplemented
        return collected(pairwise_sums(lifted(self), lifted(as_polynomial(other, self.dimension))))

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, power: float) -> Any:
        """power · f(x). A negative power of several terms is a Rational."""
        if power < 0 and len(self) != 1:
            return 0 / self**-power
        return collected(power * lifted(self)) if power else as_polynomial(0, self.dimension)

    def __truediv__(self, other: Any) -> "Rational":
        return as_rational(self, self.dimension) / other

    def __rtruediv__(self, other: float) -> "Rational":
        return as_rational(other, self.dimension) / self

    def __repr__(self) -> str:
        return maximum_text(self.exponents, self.coefficients, most=12)

    def __str__(self) -> str:
        return maximum_text(self.exponents, self.coefficients)


class Rational:
    """numerator(x) − denominator(x): the tropical quotient."""

    __array_ufunc__ = None

    def __init__(self, numerator: Polynomial, denominator: Polynomial) -> None:
        self.numerator = numerator
        self.denominator = as_polynomial(denominator, numerator.dimension)
        if not len(self.denominator):
            raise InputError("cannot divide by the tropical zero, −∞")

    @property
    def dimension(self) -> int:
        return self.numerator.dimension

    def __call__(self, points: Any) -> Any:
        array = float_array("points", points, "n", self.dimension)
        return like(points, values_at(self.numerator, array) - values_at(self.denominator, array))

    def pruned(self) -> "Rational":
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


def comparable(f: Polynomial) -> np.ndarray:
    """`lifted`, for a hull: that resolves a fixed share of the largest coefficient."""
    sizes = np.abs(f.coefficients[f.coefficients != 0])
    if len(sizes) and sizes.max() > 1e9 * max(sizes.min(), 1):
        warnings.warn(
            f"beside a coefficient of size {sizes.max():.3g}, monomials that win by less than "
            f"{sizes.max() * hulls.TOLERANCE:.1g} may be lost; write -inf for an absent term",
            stacklevel=3,
        )
    return lifted(f)


def of_lifted(rows: np.ndarray) -> Polynomial:
    return Polynomial(rows[:, :-1], rows[:, -1])


def collected(rows: np.ndarray) -> Polynomial:
    """One term for each exponent, in falling order."""
    rows = rows[np.lexsort(-rows.T[::-1])]
    return of_lifted(rows[np.diff(rows[:, :-1], axis=0, prepend=np.inf).any(1)])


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


def like(points: Any, values: np.ndarray) -> Any:
    if not isinstance(points, torch.Tensor):
        return values
    dtype = points.dtype if points.is_floating_point() else torch.float64
    return torch.from_numpy(values).to(points.device, dtype)
