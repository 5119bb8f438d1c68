"""python -m sgai.tropical: draws a ReLU network's regions, boundary and tropical curve."""

import os
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from tabulate import tabulate

from sgai._utils import checks
from sgai._utils.checks import POSITIVE, POSITIVE_COUNT, SEED, Option, one_of
from sgai._utils.drawing import STYLE, require_picture_path, save_figure
from sgai._utils.errors import InputError
from sgai.cli.arguments import FILE, read_keys
from sgai.cli.usage_errors import exit_on_usage_error
from sgai.experiments.config import folder_or_default
from sgai.experiments.data_keys import absolute
from sgai.tropical.analysis import Analysis
from sgai.tropical.examples import Example, planar_example, trained_network
from sgai.tropical.figures import analysis_figure, growth_figure
from sgai.tropical.growth import region_growth
from sgai.tropical.plane_regions import LEVEL
from sgai.tropical.recursion import BUDGET
from sgai.tropical.weight_files import read_network, read_samples
from sgai.tropical.windows import checked_bounds

DATA = one_of("moons", "circles", "digits", "mnist")
WIDTHS = checks.one_or_more("a list such as [8,8]", POSITIVE_COUNT, min_length=1)
BOUNDS = checks.list_of("[[left,right],[bottom,top]]", checks.list_of("", checks.number()))
KEYS = {
    "model": Option(
        None,
        FILE,
        "A state dict of Linear layers, in a .pt, .safetensors or .npz file. ReLU is assumed "
        "between the layers",
    ),
    "through": Option(None, FILE, "An .npy file of three samples that span the plane to draw"),
    "data": Option(
        None,
        DATA,
        "The data set to train on, by default moons. With model=, it supplies the three samples",
    ),
    "widths": Option(
        None, WIDTHS, "The hidden widths to train. By default 8 and 8, or 16 and 16 for images"
    ),
    "bounds": Option(
        None, BOUNDS, "The window to draw. By default ±1 on both axes, or a box around the samples"
    ),
    "level": Option(
        0.0,
        LEVEL,
        "The decision threshold c on the only output, or on an output's margin over the others",
    ),
    "budget": Option(
        BUDGET,
        POSITIVE,
        "The limit on intermediate terms, past which the tropical curve is left out",
    ),
    "growth": Option(
        False, checks.BOOLEAN, "Plot random networks' region counts against depth and width instead"
    ),
    "seed": Option(0, SEED, "The seed of the weights, the batches and the generated data"),
    "output": Option(Path("outputs/tropical.png"), FILE, "The figure's file: .png, .pdf or .svg"),
}


def example_of(name: str, seed: int) -> Example:
    if name in ("moons", "circles"):
        return planar_example(name, seed)
    from sgai.data.readers import read_dataset  # torchvision takes seconds to import

    data_dir = folder_or_default("data_dir", os.environ.get("SGAI_DATA_DIR"))
    data = read_dataset({"name": name}, absolute(data_dir))
    return Example(data.train.features, data.train.labels, data.test.features, data.test.labels)


def analyse(keys: dict[str, Any]) -> Figure:
    if keys["model"] and keys["widths"] is not None:
        raise InputError("give either model or widths: widths is for a network to be trained")
    name = keys["data"] or (None if keys["model"] else "moons")
    example = example_of(name, keys["seed"]) if name else None
    through: Any = keys["through"] and read_samples(keys["through"])
    is_planar = example is None or example.features.shape[1] == 2
    if example and not is_planar and through is None:
        through = [example.test_features[example.test_labels == k][0] for k in (0, 1, 2)]
        print("the plane goes through the first 0, 1 and 2 of the test set")
    if keys["model"]:
        network, names = read_network(keys["model"])
        print(f"layers {', '.join(names)}, with ReLU assumed between them")
    else:
        assert example
        widths = keys["widths"] or ([8, 8] if is_planar else [16, 16])
        network, accuracy = trained_network(example, widths, keys["seed"])
        print(f"trained on {name}: {accuracy:.1%} on test")
    analysis = Analysis(network, keys["bounds"], through, keys["level"], keys["budget"])
    print(tabulate(analysis.summary().items(), tablefmt="plain", disable_numparse=True))
    return analysis_figure(analysis, example)


def show_growth(keys: dict[str, Any]) -> Figure:
    for name in ("model", "through", "data", "widths", "bounds"):
        if keys[name] is not None:
            raise InputError(f"growth=true uses random networks, and takes no {name}")
    growth = region_growth(keys["seed"])
    for name, counts in growth.items():
        headers = [name, "mean regions", "least", "most", "bound"]
        print(tabulate(counts, headers, floatfmt=",.0f", intfmt=","), end="\n\n")
    return growth_figure(growth)


def main() -> None:
    with exit_on_usage_error(), matplotlib.rc_context(STYLE):
        keys = read_keys(__doc__, KEYS)
        if keys["bounds"] is not None:
            checked_bounds(keys["bounds"], 2)  # before a network is trained
        require_picture_path(keys["output"])
        save_figure(show_growth(keys) if keys["growth"] else analyse(keys), keys["output"])
        print(f"wrote {keys['output']}")
