"""sgai tropical: draws a ReLU or LeakyReLU MLP's regions, boundary and tropical curve."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate
from torch import nn

from sgai._utils import checks
from sgai._utils.checks import POSITIVE, POSITIVE_COUNT, SEED, Option, one_of
from sgai._utils.drawing import STYLE, require_picture_path, save_figure
from sgai._utils.errors import InputError, first_line, unreadable
from sgai.cli.arguments import FILE, exit_on_usage_error, read_keys
from sgai.data.dataset import Dataset
from sgai.experiments import results
from sgai.experiments.config import folder_or_default
from sgai.experiments.data_keys import absolute, checked_data
from sgai.reporting.own_files import require_free_figure
from sgai.storage.header import read_description
from sgai.storage.model_file import SavedNetwork, load, model_file
from sgai.tropical.analysis import Analysis
from sgai.tropical.examples import Example, planar_example, region_growth, trained_network
from sgai.tropical.figures import analysis_figure, growth_figure
from sgai.tropical.plane_regions import LEVEL
from sgai.tropical.recursion import BUDGET
from sgai.tropical.weight_files import is_sgai_model, read_network, read_samples
from sgai.tropical.windows import checked_bounds, spanning_rows

DATA = one_of("moons", "circles", "digits", "mnist")
WIDTHS = checks.one_or_more("a list such as [8,8]", POSITIVE_COUNT, min_length=1)
# n units cut the window into about 0.3 n² regions, so more would be refused after their training.
MAX_UNITS = 4000
BOUNDS = checks.list_of("[[left,right],[bottom,top]]", checks.list_of("", checks.number()))
KEYS = {
    "model": Option(
        None,
        FILE,
        "A job of sgai.train with model=mlp and model.activation=relu or leaky_relu: its folder, "
        "its model.safetensors, or an output folder with one job. Or a state dict of Linear "
        "layers, in a .pt, .safetensors or .npz file, with ReLU assumed between them",
    ),
    "through": Option(
        None,
        FILE,
        "An .npy file of three samples that span the plane to draw. For a job with over two "
        "features, by default three of its test samples",
    ),
    "data": Option(
        None,
        DATA,
        "The data set to train on, by default moons. With model=, it supplies the three samples",
    ),
    "widths": Option(
        None, WIDTHS, "The hidden widths to train. By default 8 and 8, or 16 and 16 for images"
    ),
    "bounds": Option(
        None,
        BOUNDS,
        "The window to draw. By default a box around the three samples or a job's data, else ±1 "
        "on both axes",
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

ADVICE = "train one with sgai train model=mlp model.activation=relu"
PADDING = 0.1  # around the data, as a share of its range


def example_of(name: str, seed: int) -> Example:
    if name in ("moons", "circles"):
        return planar_example(name, seed)
    from sgai.data.readers import read_dataset  # torchvision takes seconds to import

    return as_example(read_dataset({"name": name}, default_data_dir()))


class View(NamedTuple):
    """The plane and the window to draw, and the data to draw in it."""

    bounds: Any
    through: Any
    example: Example | None = None
    sample_names: Sequence[str] | None = None


def given_view(keys: dict[str, Any], data: str | None) -> View:
    example = example_of(data, keys["seed"]) if data else None
    through: Any = keys["through"] and read_samples(keys["through"])
    if example and example.features.shape[1] > 2 and through is None:
        through = [example.test_features[example.test_labels == k][0] for k in (0, 1, 2)]
        print("the plane goes through the first 0, 1 and 2 of the test set")
    return View(keys["bounds"], through, example)


def job_view(path: Path, n_inputs: int, bounds: Any) -> View:
    """A window around the job's data if that is planar, else a plane through three test samples."""
    try:
        data = read_job_data(path)
        rows = spanning_rows(data.test.features, data.test.labels) if n_inputs > 2 else []
    except InputError as error:
        if n_inputs > 2:
            raise InputError(f"{error}: give through=, an .npy file of three samples") from error
        if bounds is None:
            raise InputError(f"{error}: give bounds=[[left,right],[bottom,top]]") from error
        print(f"no data is drawn, because {error}")
        return View(bounds, None)
    if n_inputs == 2:
        example = as_example(data)
        if bounds is None:
            print("the window is a box around the job's data")
        return View(window_around(example) if bounds is None else bounds, None, example)
    names = [f"class {data.class_names[k]}" for k in data.test.labels[rows]]
    a, b, c = (f"{row + 1} ({name})" for row, name in zip(rows, names, strict=True))
    print(f"the plane goes through the job's test samples {a}, {b} and {c}")
    return View(bounds, data.test.features[rows], None, names)


def analyse(keys: dict[str, Any]) -> Figure:
    path, output_names = keys["model"], None
    if path and keys["widths"] is not None:
        raise InputError("give either model or widths: widths is for a network to be trained")
    if sum(keys["widths"] or []) > MAX_UNITS:
        raise InputError(f"widths may add up to at most {MAX_UNITS:,}: more give too many regions")
    network: nn.Module
    if path and is_job(path):
        network = mlp = read_mlp(path)
        output_names = [f"class {name}" for name in mlp.class_names]
        n_inputs = math.prod(mlp.input_shape)
        if keys["through"] or keys["data"] or n_inputs < 2:
            view = given_view(keys, keys["data"])
        else:
            view = job_view(path, n_inputs, keys["bounds"])
    elif path:
        network, names = read_network(path)
        print(f"layers {', '.join(names)}, with ReLU assumed between them")
        view = given_view(keys, keys["data"])
    else:
        name = keys["data"] or "moons"
        view = given_view(keys, name)
        assert view.example
        widths = keys["widths"] or ([8, 8] if view.example.features.shape[1] == 2 else [16, 16])
        network, accuracy = trained_network(view.example, widths, keys["seed"])
        print(f"trained on {name}: {accuracy:.1%} on test")
    analysis = Analysis(
        network, view.bounds, view.through, keys["level"], keys["budget"], output_names
    )
    print(tabulate(analysis.summary().items(), tablefmt="plain", disable_numparse=True))
    return analysis_figure(analysis, view.example, view.sample_names)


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
        require_free_figure(keys["output"], [keys["model"], keys["through"]])
        save_figure(show_growth(keys) if keys["growth"] else analyse(keys), keys["output"])
        print(f"wrote {keys['output']}")


def is_job(path: Path) -> bool:
    return path.is_dir() or is_sgai_model(path)


def architecture_name(file: Path) -> str:
    """Reads only the header, since `load` would refuse a custom model with misleading advice."""
    with unreadable(file, "sgai model"):
        return str(read_description(file)["model"]["name"])


def read_mlp(path: Path) -> SavedNetwork:
    if (name := architecture_name(model_file(path))) != "mlp":
        raise InputError(f"{path} has model={name}, not a ReLU or LeakyReLU MLP: {ADVICE}")
    network: SavedNetwork = load(path)
    allowed = nn.Flatten, nn.Linear, nn.BatchNorm1d, nn.ReLU, nn.LeakyReLU, nn.Dropout
    for module in network:
        if not isinstance(module, allowed):
            kind = type(module).__name__
            raise InputError(f"{path} is an MLP with {kind}, not with ReLU or LeakyReLU: {ADVICE}")
    return network


def default_data_dir() -> str:
    return absolute(folder_or_default("data_dir", os.environ.get("SGAI_DATA_DIR")))


def read_job_data(path: Path) -> Dataset:
    """The data that the job was trained on. An InputError says why it is unavailable."""
    from sgai.data.readers import read_dataset  # torchvision takes seconds to import

    if (result := results.read_result(model_file(path).parent)) is None:
        raise InputError(f"the model has no {results.FILE_NAME} beside it to name its data")
    config = result["config"]
    keys = checked_data(config["data"], None)
    if config.get("backbone"):
        raise InputError("the job's rows are a backbone's embeddings")
    if keys["name"] == "custom":
        raise InputError("the job has data=custom, and code that a stored file names is never run")
    data_dir = str(config.get("data_dir"))
    if not Path(data_dir).is_dir():  # as for a job that was copied from another machine
        data_dir = default_data_dir()
    try:
        data = read_dataset(keys, data_dir)
    except (InputError, OSError) as error:
        raise InputError(f"the job's data cannot be read ({first_line(error)})") from error
    if data.fingerprint != result["data_fingerprint"]:
        raise InputError("the job's data has changed since it was trained, or is read differently")
    return data


def as_example(data: Dataset) -> Example:
    return Example(data.train.features, data.train.labels, data.test.features, data.test.labels)


def window_around(example: Example) -> np.ndarray:
    points = np.concatenate([example.features, example.test_features], dtype=float)
    low, high = points.min(0), points.max(0)
    padding = np.where(high > low, PADDING * (high - low), 1)
    return np.c_[low - padding, high + padding]
