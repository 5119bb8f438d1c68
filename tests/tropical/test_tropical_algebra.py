"""Polynomials, polytopes and curves, against known values, linear programs and gfan."""

import re
import subprocess
from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from sgai.tropical import (
    Polynomial,
    Polytope,
    minkowski_bound,
    region_bound,
    zonotope,
    zonotope_bound,
)

CONIC = Polynomial([[2, 0], [0, 2], [1, 1], [1, 0], [0, 1], [0, 0]], [1, 1, 2, 2, 2, 2])
POINTS = np.random.default_rng(0).normal(0, 3, (500, 2))


def random_polynomial(seed, n=12, d=2):
    random = np.random.default_rng(seed)
    return Polynomial(random.normal(size=(n, d)), random.normal(size=n))


def integer_polynomial(seed, d=2, n=14):
    """Small integers give coplanar and collinear points."""
    random = np.random.default_rng(seed)
    exponents = np.unique(random.integers(0, 4, (n, d)), axis=0)
    return Polynomial(exponents, random.integers(0, 3, len(exponents)))


def as_set(rows):
    return {tuple(row) for row in np.round(rows, 7).tolist()}


def test_operations_are_those_on_values():
    f, g, h = map(random_polynomial, range(3))
    a, b, c = ((POINTS @ p.exponents.T + p.coefficients).max(1) for p in (f, g, h))
    for ours, expected in [
        (f + g, np.maximum(a, b)),
        (f * g, a + b),
        (np.float64(2) * f + 3, np.maximum(a + 2, 3)),
        (f**2.5, 2.5 * a),
        (f**0, 0 * a),
        (f**-2, -2 * a),
        (f / g, a - b),
        (1 / f, 1 - a),
        (h + f / g, np.maximum(c, a - b)),
        (((f / g) ** -0.5 * h / (g / h)).pruned(), (b - a) / 2 + 2 * c - b),
        (f + -np.inf, a),
        (f * -np.inf, a - np.inf),
    ]:
        np.testing.assert_allclose(ours(POINTS), expected, atol=1e-12)
    assert f(torch.zeros(3, 2)).dtype == torch.float32


def test_printing():
    assert str(CONIC) == "max(1 + 2x, 1 + 2y, 2 + x + y, 2 + x, 2 + y, 2)"
    x, y = Polynomial.variables(2)
    assert str((x**-1 + y**0.5 * -2) / (x + 0)) == "(max(-2 + 0.5y, -x)) - (max(x, 0))"
    assert repr(random_polynomial(0, 100, 4)).endswith("x4, ... 88 more)")


def wins_somewhere(f, i):
    gaps = np.delete(np.c_[f.exponents, f.coefficients], i, 0) - [
        *f.exponents[i],
        f.coefficients[i],
    ]
    bounds = [(None, None)] * f.dimension + [(0, 1)]
    lead = linprog(
        [0] * f.dimension + [-1],
        np.c_[gaps[:, :-1], np.ones(len(gaps))],
        -gaps[:, -1],
        bounds=bounds,
    )
    return lead.status == 0 and -lead.fun > 1e-7


@pytest.mark.parametrize("d", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("seed", range(3))
def test_pruning_keeps_just_the_monomials_that_win(d, seed):
    flat, whole = integer_polynomial(seed), integer_polynomial(seed, d, 30)
    mixing = np.random.default_rng(seed).normal(size=(2, d))
    for f in (
        random_polynomial(seed, 30, d),
        whole,
        Polynomial(whole.exponents * 0.1 + 7, whole.coefficients * 1e6 / 3),
        Polynomial(flat.exponents @ mixing, flat.coefficients),
    ):
        winners = [i for i in range(len(f)) if wins_somewhere(f, i)]
        np.testing.assert_array_equal(f.pruned().exponents, f.exponents[winners])


def test_pruning_duplicates_and_near_ties():
    assert str(Polynomial([[1], [1], [1]], [0, 2, 2]).pruned()) == "2 + x"
    for height, count in ((1e-9, 5), (0, 4), (-1e-9, 4)):
        f = Polynomial([*product((-1, 1), repeat=2), (0, 0)], [1, 1, 1, 1, 1 + height])
        assert len(f.pruned()) == count


def test_a_huge_number_in_place_of_minus_infinity_gets_a_warning():
    with pytest.warns(UserWarning, match="write -inf"):
        (CONIC + Polynomial([[3, 3]], [-1e30])).pruned()


def test_the_known_conic():
    curve = CONIC.curve()
    assert len(CONIC.pruned()) == 6
    assert as_set(curve.vertices) == {(0, 0), (1, 0), (0, 1)}
    assert (len(curve.edges), len(curve.rays)) == (2, 6)
    assert sorted(map(len, CONIC.dual_subdivision())) == [3, 3, 4]
    assert as_set(CONIC.newton_polytope().vertices) == {(0, 0), (2, 0), (0, 2)}


@pytest.mark.parametrize("seed", range(8))
def test_a_curve_is_dual_to_the_subdivision(seed):
    f = (
        random_polynomial(seed) * random_polynomial(seed + 9)
        if seed % 2
        else integer_polynomial(seed)
    )
    curve, cells = f.curve(), f.dual_subdivision()

    def winners(point):
        values = f.exponents @ point + f.coefficients
        return set(np.flatnonzero(values > values.max() - 1e-8))

    for vertex, cell in zip(curve.vertices, cells, strict=True):
        assert set(cell) <= winners(vertex)
    for start, end, dual in curve.edges:
        assert set(dual) <= winners(curve.vertices[[start, end]].mean(0))
    for start, direction, dual in curve.rays:
        assert set(dual) <= winners(curve.vertices[start] + 9 * direction)
    assert len(curve.vertices) - len(curve.edges) - len(curve.rays) + len(f.pruned()) == 1  # Euler


def test_curves_with_no_vertex():
    x, y = Polynomial.variables(2)
    lines = (0 + x * y + (x * y) ** 2 * -4).curve().lines
    assert sorted(line.point.sum() for line in lines) == pytest.approx([0, 4])
    assert [line.direction.sum() for line in lines] == pytest.approx([0, 0])
    assert not x.curve().lines


@pytest.mark.program("gfan")
@pytest.mark.parametrize("seed", range(10))
def test_gfan_finds_the_same_curve(seed):
    f = integer_polynomial(seed) if seed else CONIC
    terms = [
        f"t^{c:.0f}*x^{i:.0f}*y^{j:.0f}"
        for (i, j), c in zip(f.exponents, f.coefficients, strict=True)
    ]
    text = subprocess.check_output(
        ["gfan", "_tropicalhypersurface"], input=f"Q[t,x,y] {{{'+'.join(terms)}}}", text=True
    )
    # Its fan lies in (t, x, y), and our curve is the slice at t = 1.
    sections = {block.split()[0]: block.splitlines()[1:] for block in text.split("\n\n") if block}
    rays = np.array([line.split()[:3] for line in sections["RAYS"]], float)
    assert sections["LINEALITY_DIM"] == ["0"]
    theirs = set()
    for line in sections["MAXIMAL_CONES"]:
        low, high = sorted(
            rays[list(map(int, re.search("{(.*)}", line)[1].split()))], key=lambda ray: ray[0]
        )
        if high[0] > 0 and low[0] > 0:
            theirs.add(frozenset(as_set([[1, *low[1:] / low[0]], high / high[0]])))
        elif high[0] > 0:
            way = low * high[0] - high * low[0]
            theirs.add(frozenset(as_set([way / np.linalg.norm(way), high / high[0]])))
    curve = f.curve()
    at = np.c_[np.ones(len(curve.vertices)), curve.vertices]
    ours = [at[[start, end]] for start, end, _ in curve.edges]
    ours += [[at[start], [0, *direction]] for start, direction, _ in curve.rays]
    assert {frozenset(as_set(ends)) for ends in ours} == theirs


def test_polytopes_follow_the_operations():
    f, g = random_polynomial(0), random_polynomial(1)
    P, Q = f.lifted_polytope(), g.lifted_polytope()
    for polynomial, polytope in ((f * g, P + Q), (f + g, P | Q), (f**2.5, 2.5 * P)):
        assert as_set(polynomial.lifted_polytope().vertices) == as_set(polytope.vertices)
        assert as_set(polynomial.pruned().exponents) == as_set(polytope.upper_vertices[:, :2])
    assert len(Polytope(list(product(range(3), repeat=3))).vertices) == 8


@pytest.mark.parametrize(
    ("m", "n_all", "n_upper"), [(3, 8, 7), (4, 14, 11), (5, 22, 16), (10, 92, 56)]
)
def test_generic_zonotopes_reach_the_bounds(m, n_all, n_upper):
    Z = zonotope(np.random.default_rng(m).normal(size=(m, 3)))
    assert len(Z.vertices) == minkowski_bound(m, 2) == n_all
    assert len(Z.upper_vertices) == zonotope_bound(m, 2) == n_upper


@pytest.mark.parametrize(("m", "d"), [(60, 2), (14, 3), (9, 4), (8, 5)])
def test_larger_zonotopes_do_too(m, d):
    Z = zonotope(np.random.default_rng(m).normal(size=(m, d + 1)))
    assert (len(Z.vertices), len(Z.upper_vertices)) == (minkowski_bound(m, d), zonotope_bound(m, d))


def test_the_known_region_bound():
    assert region_bound([2, 4, 4, 1]) == 121


BAD_INPUTS = {
    r"coefficients must have shape \(1\)": lambda: Polynomial([[1, 2]], [1, 2]),
    "below infinity": lambda: Polynomial([[1, 2]], [np.nan]),
    r"points must have shape \(n, 2\)": lambda: CONIC([1, 2, 3]),
    "2 variables with 3": lambda: CONIC * random_polynomial(0, d=3),
    "needs 2 variables": lambda: random_polynomial(0, d=3).curve(),
    "tropical zero": lambda: CONIC / -np.inf,
    "too many": lambda: random_polynomial(0, 10_000) * random_polynomial(1, 10_000),
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_bad_input_gets_a_clear_error(message):
    with pytest.raises(ValueError, match=message):
        BAD_INPUTS[message]()
