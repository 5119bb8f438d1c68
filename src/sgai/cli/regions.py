"""python -m sgai.regions: writes a shape down as a network, and compares it with a Xavier one."""

from pathlib import Path

import matplotlib
import torch
from tabulate import tabulate

from sgai._utils.checks import COUNT, POSITIVE, SEED, Option, or_null
from sgai._utils.drawing import STYLE, require_picture_path, save_figure
from sgai.cli.arguments import FILE, TEXT, read_keys
from sgai.cli.usage_errors import exit_on_usage_error
from sgai.regions.comparison import GRID_SIDE, MARGIN_SHARE, Comparison, diameter
from sgai.regions.covers import DISKS
from sgai.regions.examples import EXAMPLES, read_shape
from sgai.regions.figures import comparison_figure
from sgai.regions.shapes import area_of, polygons_and_points

KEYS = {
    "shape": Option("ring", TEXT, f"{', '.join(EXAMPLES)}, or a GeoJSON or WKT file"),
    "margin": Option(None, or_null(POSITIVE), "in the shape's units; else 0.5% of its diameter"),
    "radius": Option(None, or_null(POSITIVE), "of a disk around each of the file's points"),
    "steps": Option(1000, COUNT, "of training, at each of four learning rates; 0 for none"),
    "seed": Option(0, SEED, "sets the training points and the Xavier weights"),
    "output": Option(Path("outputs/regions.png"), FILE, "a .png, .pdf or .svg file"),
}


def main() -> None:
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS)
        require_picture_path(keys["output"])
        torch.set_flush_denormal(True)  # closed gates give such numbers, and those are slow
        shape, radius = read_shape(keys["shape"]), keys["radius"]
        polygons_and_points(shape)  # refuses what has no diameter
        margin = keys["margin"] or MARGIN_SHARE * (diameter(shape) + 2 * (radius or 0))
        comparison = Comparison(area_of(shape, radius, DISKS * margin), margin)
        pieces = comparison.cover.pieces
        n_gates = sum(len(piece.c) for piece in pieces)
        print(f"margin {margin:.3g}; layers 2-{n_gates}-{len(pieces)}-1", flush=True)

        outcomes = comparison.outcomes(keys["steps"], keys["seed"])
        rows = [
            [
                o.start,
                f"Adam at {o.rate:g}" if o.rate else "none",
                o.iou,
                o.auc,
                o.n_wrong_beyond_margin,
            ]
            for o in outcomes
        ]
        headers = [
            "start",
            "training",
            "IoU",
            "AUC",
            f"wrong beyond the margin, of {GRID_SIDE**2:,}",
        ]
        print(tabulate(rows, headers, floatfmt=".4f", intfmt=","))
        with matplotlib.rc_context(STYLE):
            save_figure(comparison_figure(comparison, outcomes), keys["output"])
        print(f"wrote {keys['output']}")
