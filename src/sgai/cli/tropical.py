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
    "model": Option(None, FILE, "your Linear layers, with ReLU between: .pt, .safetensors or .npz"),
    "through": Option(None, FILE, "an npy file of three samples, whose plane is drawn"),
    "data": Option(
        None,
        DATA,
        "moons (default), circles, digits or mnist: to train on, or for a model's three samples",
    ),
    "widths": Option(None, WIDTHS, "the hidden layers to train; else [8,8], or [16,16] for images"),
    "bounds": Option(None, BOUNDS, "[[left,right],[bottom,top]]; else ±1, or around the samples"),
    "level": Option(0.0, LEVEL, "c: what an output, or its lead over the others, has to exceed"),
    "budget": Option(BUDGET, POSITIVE, "of terms, past which the tropical curve is left out"),
    "growth": Option(False, checks.BOOLEAN, "true: count regions against depth and width instead"),
    "seed": Option(0, SEED, "sets the weights and the batches"),
    "output": Option(Path("outputs/tropical.png"), FILE, "a .png, .pdf or .svg file"),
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
        raise InputError("widths is for a network to train, and has no effect beside model")
    name = keys["data"] or (None if keys["model"] else "moons")
    example = example_of(name, keys["seed"]) if name else None
    through: Any = keys["through"] and read_samples(keys["through"])
    is_planar = example is None or example.features.shape[1] == 2
    if example and not is_planar and through is None:
        through = [example.test_features[example.test_labels == k][0] for k in (0, 1, 2)]
        print("the plane goes through the first 0, 1 and 2 of the test set")
    if keys["model"]:
        network, names = read_network(keys["model"])
        print(f"layers {', '.join(names)}, taken with ReLU between them")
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
            raise InputError(f"growth=true counts in random networks, and takes no {name}")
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
