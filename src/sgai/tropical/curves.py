"""The dual subdivision of a polynomial, and from it the tropical curve in the plane."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sgai._utils.errors import InputError
from sgai.tropical import hulls

TOLERANCES = (hulls.TOLERANCE, 1e-11, 1e-13, 1e-10, 1e-9, 1e-8, 1e-7, 1e-6)
SLACK = 1e-5  # how far below the maximum a dual pair may be, relative to the monomials' size

Dual = tuple[int, int]  # indices of the two monomials that tie: an edge of the subdivision


class Edge(NamedTuple):
    """A bounded segment of a tropical curve.

    Attributes
    ----------
    start, end : int
        Its endpoints, as rows of the curve's `vertices`.
    dual : (int, int)
        The two monomials that tie on it, as rows of the polynomial's `exponents`.
    """

    start: int
    end: int
    dual: Dual


class Ray(NamedTuple):
    """A half-line of a tropical curve.

    Attributes
    ----------
    start : int
        Its endpoint, as a row of the curve's `vertices`.
    direction : ndarray of shape (2,)
        A unit vector.
    dual : (int, int)
        The two monomials that tie on it, as rows of the polynomial's `exponents`.
    """

    start: int
    direction: np.ndarray
    dual: Dual


class Line(NamedTuple):
    """A full line of a tropical curve.

    Attributes
    ----------
    point : ndarray of shape (2,)
        A point on the line.
    direction : ndarray of shape (2,)
        A unit vector.
    dual : (int, int)
        The two monomials that tie on it, as rows of the polynomial's `exponents`.
    """

    point: np.ndarray
    direction: np.ndarray
    dual: Dual


@dataclass(frozen=True, eq=False)
class Curve:
    """A tropical curve: the points of the plane where two or more monomials attain the maximum.

    Attributes
    ----------
    vertices : ndarray of shape (n_vertices, 2)
        Vertex i is dual to cell i of the polynomial's `dual_subdivision()`.
    edges : list of Edge
        The bounded segments, each (`start`, `end`, `dual`).
    rays : list of Ray
        The half-lines, each (`start`, `direction`, `dual`).
    lines : list of Line
        Each (`point`, `direction`, `dual`). They occur only if the exponents are collinear, and the
        curve then has no vertices, edges or rays.
    """

    vertices: np.ndarray
    edges: list[Edge]
    rays: list[Ray]
    lines: list[Line]


def subdivision_of(lifted: np.ndarray) -> list[np.ndarray]:
    return cells_and_curve(lifted)[0] if lifted.shape[1] == 3 else hulls.upper_faces(lifted)


def cells_and_curve(lifted: np.ndarray) -> tuple[list[np.ndarray], Curve]:
    """The dual subdivision and the curve, at the first tolerance that gives a consistent curve.

    Cells about as thin as a tolerance may not fit together.
    """
    for tolerance in TOLERANCES:
        with suppress(InputError):
            cells = [anticlockwise(lifted, face) for face in hulls.upper_faces(lifted, tolerance)]
            curve = dual_curve(lifted, [cell.tolist() for cell in cells if len(cell) > 1])
            if is_consistent(curve, lifted):
                return cells, curve
    raise InputError("some monomials are too nearly equal to draw the curve: round them")


def anticlockwise(lifted: np.ndarray, cell: np.ndarray) -> np.ndarray:
    dx, dy = (lifted[cell, :2] - lifted[cell, :2].mean(0)).T
    return cell[np.arctan2(dy, dx).argsort()]


def is_consistent(curve: Curve, lifted: np.ndarray) -> bool:
    """Whether the curve has a region for each monomial, and each dual pair attains the maximum."""
    if not len(curve.vertices):
        return True
    at = np.c_[curve.vertices, np.ones(len(curve.vertices))]
    ties = [(at[end], edge.dual) for edge in curve.edges for end in (edge.start, edge.end)]
    ties += [(end, ray.dual) for ray in curve.rays for end in (at[ray.start], [*ray.direction, 0])]
    n_regions = len({monomial for _, dual in ties for monomial in dual})
    if len(at) - len(curve.edges) - len(curve.rays) + n_regions != 1:  # Euler's formula
        return False
    sizes = np.abs(lifted).max(0)
    return all(
        (lifted @ end).max() - (lifted[list(dual)] @ end).min() <= SLACK * (sizes @ np.abs(end))
        for end, dual in ties
    )


def dual_curve(lifted: np.ndarray, cells: list[list[int]]) -> Curve:
    def outward_normal(dual: Dual) -> np.ndarray:
        dx, dy = lifted[dual[1], :2] - lifted[dual[0], :2]
        return np.array([dy, -dx]) / np.hypot(dx, dy)

    ties = np.array([tie_point(lifted[cell]) for cell in cells]).reshape(-1, 2)
    if all(len(cell) == 2 for cell in cells):
        lines = [
            Line(p, outward_normal((i, j)), (i, j)) for p, (i, j) in zip(ties, cells, strict=True)
        ]
        return Curve(np.empty((0, 2)), [], [], lines)

    sides: dict[frozenset[int], list[tuple[int, Dual]]] = defaultdict(list)
    for vertex, cell in enumerate(cells):
        for dual in zip(cell, cell[1:] + cell[:1], strict=True):
            sides[frozenset(dual)].append((vertex, dual))
    edges, rays = [], []
    for (start, dual), *others in sides.values():
        if others:
            edges.append(Edge(start, others[0][0], dual))
        else:  # a side of the Newton polygon
            rays.append(Ray(start, outward_normal(dual), dual))
    return Curve(ties, edges, rays, [])


def tie_point(monomials: np.ndarray) -> np.ndarray:
    differences = monomials[1:] - monomials[0]
    return np.linalg.lstsq(differences[:, :2], -differences[:, 2], rcond=None)[0]
