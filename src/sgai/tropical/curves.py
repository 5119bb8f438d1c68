"""The dual subdivision of a polynomial, and from it the tropical curve in the plane."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sgai.tropical import hulls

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
    cells = hulls.upper_faces(lifted)
    if lifted.shape[1] != 3:
        return cells
    offsets = (lifted[cell, :2] - lifted[cell, :2].mean(0) for cell in cells)
    return [c[np.arctan2(*o.T[::-1]).argsort()] for c, o in zip(cells, offsets, strict=True)]


def curve_of(lifted: np.ndarray) -> Curve:
    def outwards(dual: Dual) -> np.ndarray:
        across, up = lifted[dual[1], :2] - lifted[dual[0], :2]
        return np.array([up, -across]) / np.hypot(across, up)

    cells = [cell.tolist() for cell in subdivision_of(lifted) if len(cell) > 1]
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
