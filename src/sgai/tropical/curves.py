"""The dual subdivision of a polynomial, and from it the tropical curve in the plane."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sgai._utils.errors import InputError
from sgai.tropical import hulls

TOLERANCES = (hulls.TOLERANCE, 1e-11, 1e-13, 1e-10, 1e-9, 1e-8, 1e-7, 1e-6)
SLACK = 1e-5  # of the monomials' size, by which a dual pair may trail the maximum

Dual = tuple[int, int]  # the two monomials that tie: an edge of the subdivision


class Edge(NamedTuple):
    start: int  # rows of `vertices`
    end: int
    dual: Dual


class Ray(NamedTuple):
    start: int
    direction: np.ndarray  # of length 1
    dual: Dual


class Line(NamedTuple):
    point: np.ndarray
    direction: np.ndarray
    dual: Dual


@dataclass(frozen=True, eq=False)
class Curve:
    vertices: np.ndarray  # (n, 2); vertex i is dual to cell i of the subdivision
    edges: list[Edge]
    rays: list[Ray]
    lines: list[Line]  # all that there is where the exponents lie on one line


def subdivision_of(lifted: np.ndarray) -> list[np.ndarray]:
    return cells_and_curve(lifted)[0] if lifted.shape[1] == 3 else hulls.upper_faces(lifted)


def cells_and_curve(lifted: np.ndarray) -> tuple[list[np.ndarray], Curve]:
    """Cells about as thin as the tolerance may not fit together. Then another one is tried."""
    for tolerance in TOLERANCES:
        with suppress(InputError):
            cells = [anticlockwise(lifted, face) for face in hulls.upper_faces(lifted, tolerance)]
            curve = dual_curve(lifted, [cell.tolist() for cell in cells if len(cell) > 1])
            if holds(curve, lifted):
                return cells, curve
    raise InputError("some monomials are too nearly equal to draw the curve: round them")


def anticlockwise(lifted: np.ndarray, cell: np.ndarray) -> np.ndarray:
    across, up = (lifted[cell, :2] - lifted[cell, :2].mean(0)).T
    return cell[np.arctan2(up, across).argsort()]


def holds(curve: Curve, lifted: np.ndarray) -> bool:
    """Whether it leaves a region for each monomial, and each pair wins where it says."""
    if not len(curve.vertices):
        return True
    at = np.c_[curve.vertices, np.ones(len(curve.vertices))]
    claims = [(at[end], edge.dual) for edge in curve.edges for end in (edge.start, edge.end)]
    claims += [
        (end, ray.dual) for ray in curve.rays for end in (at[ray.start], [*ray.direction, 0])
    ]
    n_regions = len({monomial for _, dual in claims for monomial in dual})
    if len(at) - len(curve.edges) - len(curve.rays) + n_regions != 1:  # Euler's formula
        return False
    sizes = np.abs(lifted).max(0)
    return all(
        (lifted @ end).max() - (lifted[list(dual)] @ end).min() <= SLACK * (sizes @ np.abs(end))
        for end, dual in claims
    )


def dual_curve(lifted: np.ndarray, cells: list[list[int]]) -> Curve:
    def outwards(dual: Dual) -> np.ndarray:
        across, up = lifted[dual[1], :2] - lifted[dual[0], :2]
        return np.array([up, -across]) / np.hypot(across, up)

    ties = np.array([tie_point(lifted[cell]) for cell in cells]).reshape(-1, 2)
    if all(len(cell) == 2 for cell in cells):
        lines = [Line(p, outwards((i, j)), (i, j)) for p, (i, j) in zip(ties, cells, strict=True)]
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
            rays.append(Ray(start, outwards(dual), dual))
    return Curve(ties, edges, rays, [])


def tie_point(monomials: np.ndarray) -> np.ndarray:
    differences = monomials[1:] - monomials[0]
    return np.linalg.lstsq(differences[:, :2], -differences[:, 2], rcond=None)[0]
