"""The linear regions of a job's ReLU network, on a plane through three of its training rows."""

import logging

from matplotlib.figure import Figure
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.fonts import legible
from sgai.tropical.figures import draw_regions
from sgai.tropical.plane_regions import ActivationRegions, activation_regions
from sgai.tropical.windows import spanning_rows

log = logging.getLogger(__name__)

MAX_REGIONS = 200_000  # a few seconds' work


class Plane:
    def __init__(self, rows: Tensor, labels: Tensor, class_names: list[str]) -> None:
        self.rows, self.labels, self.class_names = rows.cpu(), labels.cpu(), class_names
        self.is_given_up = False

    def regions(self, network: nn.Sequential) -> ActivationRegions | None:
        """None, with one note, for a network that `sgai.tropical` cannot take."""
        if self.is_given_up or not any(
            isinstance(m, nn.ReLU | nn.LeakyReLU) for m in network.modules()
        ):
            return None
        try:
            self.chosen = spanning_rows(self.rows, self.labels)
            return activation_regions(
                network, through=self.rows[self.chosen], max_regions=MAX_REGIONS
            )
        except InputError as error:
            log.warning("the diagnostics leave out the linear regions: %s", error)
            self.is_given_up = True
            return None

    def figure(self, regions: ActivationRegions) -> Figure:
        figure = Figure((6, 6), layout="constrained")
        axes = figure.subplots()
        draw_regions(axes, regions, regions.linear_regions())
        assert regions.samples is not None
        axes.scatter(regions.samples[:, 0], regions.samples[:, 1], c="black", s=25, zorder=3)
        for label, point in zip(self.labels[self.chosen].tolist(), regions.samples, strict=True):
            box = {"facecolor": "white", "edgecolor": "none", "pad": 2}
            name = legible(self.class_names[label])
            axes.annotate(name, point, (0, 8), textcoords="offset points", ha="center", bbox=box)
        axes.set(xlim=regions.bounds[0], ylim=regions.bounds[1])
        return figure
