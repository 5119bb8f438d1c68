"""Everything that the command computes for one network in one window."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from torch import nn

from sgai._utils.errors import InputError
from sgai.tropical.bounds import region_bound
from sgai.tropical.layers import Layer, layers_of, network_of, widths_of
from sgai.tropical.plane_regions import activation_regions
from sgai.tropical.polynomials import Polynomial
from sgai.tropical.recursion import from_network


class Analysis:
    """Regions, decision boundary and, within the budget, the tropical form and its curve."""

    def __init__(
        self,
        network: nn.Module,
        bounds: Any,
        through: Any,
        level: float,
        budget: float,
        output_names: Sequence[str] | None = None,
    ) -> None:
        self.layers, self.level = layers_of(network), level
        self.widths = widths_of(self.layers)
        self.output_names = output_names or [f"output {k}" for k in range(self.widths[-1])]
        self.regions = activation_regions(network, bounds, through=through)
        self.linear = self.regions.linear_regions()
        self.boundary = self.regions.decision_boundary(level)
        sets = {k: self.regions.positive_set(level, output=k) for k in range(self.widths[-1])}
        self.positive_sets = {k: polygons for k, polygons in sets.items() if polygons}

        self.score, self.score_name = self.score_network()
        self.polynomial: Polynomial | None = None
        try:
            self.rational = from_network(self.score, budget=budget)[0]
            f, g = self.rational.numerator, self.rational.denominator
            polynomial = (f + level * g).pruned()
            self.curve, self.polynomial = polynomial.curve(), polynomial
        except InputError as error:
            self.curve_error = str(error)

    def score_network(self) -> tuple[nn.Module, str]:
        """A network from the plane to a scalar score ν, and a name for that score.

        ν is the only output, or the difference of the two outputs that win the largest areas.
        """
        origin, *ends = self.regions.inputs_at([[0, 0], [1, 0], [0, 1]])
        (weight, bias, *activation), *later = self.layers
        layers = [Layer(weight @ (ends - origin).T, weight @ origin + bias, *activation), *later]
        if (n := self.widths[-1]) == 1:
            return network_of(layers), "the output"
        areas = [
            sum(shapely.Polygon(p).area for p in self.positive_sets.get(k, ())) for k in range(n)
        ]
        low, high = sorted(np.argsort(areas)[-2:])
        weight, bias, *_ = layers.pop()
        layers.append(Layer(weight[[high]] - weight[[low]], bias[[high]] - bias[[low]]))
        return network_of(layers), f"{self.output_names[high]} − {self.output_names[low]}"

    def score_boundary(self) -> np.ndarray:
        """The segments where ν equals the level, even where a third output is the largest."""
        return activation_regions(self.score, self.regions.bounds).decision_boundary(self.level)

    def summary(self) -> dict[str, str]:
        bound = region_bound([2, *self.widths[1:]])
        components = {
            k: self.regions.positive_components(self.level, output=k) for k in self.positive_sets
        }
        lines = {
            "widths": "-".join(map(str, self.widths)),
            "window": " × ".join(f"[{low:.3g}, {high:.3g}]" for low, high in self.regions.bounds),
            "activation regions": f"{len(self.regions):,}",
            "linear regions": f"{len(self.linear):,}",
            "bound for a plane": f"{bound:,}",
            "boundary": f"{len(self.boundary):,} segments",
            "positive components": str(components.get(0, 0))
            if self.widths[-1] == 1
            else ", ".join(f"{n} of {self.output_names[k]}" for k, n in components.items()) or "0",
        }
        if self.polynomial is None:
            return lines | {"tropical form": f"left out, because {self.curve_error}"}
        n_f, n_g = len(self.rational.numerator), len(self.rational.denominator)
        form = f"{self.score_name} is f − g, with N(f) = {n_f:,} and N(g) = {n_g:,}"
        return lines | {"tropical form": form}
