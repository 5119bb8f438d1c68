"""sgai regions: compiles a shape into a network, and compares it with a Xavier one."""

from pathlib import Path

import matplotlib
import torch
from tabulate import tabulate

from sgai._utils.checks import COUNT, POSITIVE, SEED, Option, or_null
from sgai._utils.drawing import STYLE, require_picture_path, save_figure
from sgai._utils.errors import InputError
from sgai.cli.arguments import FILE, TEXT, exit_on_usage_error, read_keys
from sgai.regions.comparison import DEFAULT_MARGIN_FRACTION, GRID_SIDE, Comparison, diameter
from sgai.regions.covers import DISK_TOLERANCE, as_region, polygons_and_points
from sgai.regions.examples import EXAMPLES, read_shape
from sgai.regions.figures import comparison_figure
from sgai.reporting.own_files import require_free_figure

MAX_SIZE = 1e100  # areas must stay within float64
KEYS = {
    "shape": Option("ring", TEXT, f"A GeoJSON or WKT file, or an example: {', '.join(EXAMPLES)}"),
    "margin": Option(
        None,
        or_null(POSITIVE),
        "The distance from the boundary beyond which the network is right, in the shape's units. "
        "By default, 0.5% of the shape's diameter",
    ),
    "radius": Option(None, or_null(POSITIVE), "The radius of a disk around each point in the file"),
    "steps": Option(1000, COUNT, "Training steps at each of four learning rates; 0 skips training"),
    "seed": Option(0, SEED, "The seed of the training points and the Xavier weights"),
    "output": Option(Path("outputs/regions.png"), FILE, "The figure's file: .png, .pdf or .svg"),
}


def main() -> None:
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS)
        require_picture_path(keys["output"])
        require_free_figure(keys["output"], [Path(keys["shape"]).expanduser()])
        torch.set_flush_denormal(True)  # saturated sigmoids give denormals, which are slow
        shape, radius = read_shape(keys["shape"]), keys["radius"]
        polygons_and_points(shape)  # rejects an empty or invalid shape before it is measured
        if max(*map(abs, shape.bounds), radius or 0) > MAX_SIZE:
            raise InputError(f"the shape's coordinates and radius must lie within ±{MAX_SIZE:g}")
        margin = keys["margin"] or DEFAULT_MARGIN_FRACTION * (diameter(shape) + 2 * (radius or 0))
        comparison = Comparison(as_region(shape, radius, DISK_TOLERANCE * margin), margin)
        pieces = comparison.cover.pieces
        n_gates = sum(len(piece.c) for piece in pieces)
        print(f"margin {margin:.3g}; layers 2-{n_gates}-{len(pieces)}-1", flush=True)

        outcomes = comparison.outcomes(keys["steps"], keys["seed"])
        rows = [
            [
                o.init,
                f"Adam at {o.learning_rate:g}" if o.learning_rate else "none",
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
