"""From rows to the paper's network: class geometry → hidden layer → readout."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.cache import Cache
from sgai._utils.devices import CPU, geometry_device
from sgai._utils.errors import InputError
from sgai._utils.matrices import zero_linear
from sgai._utils.memory import require
from sgai.core.networks import FixedLayer, Layer
from sgai.core.outliers import usable_rows
from sgai.core.products import full_precision
from sgai.core.scaling import standardize
from sgai.core.source import RowSource
from sgai.geometry.fit import Geometry, decompose_classes
from sgai.geometry.patches import DIRECTIONS_PER_PATCH
from sgai.geometry.subspace import subspace_accuracies
from sgai.linear.ridge import ridge_bytes
from sgai.methods.base import Figures, Fitted, TrainingSet
from sgai.methods.parts import Part, load_parts
from sgai.methods.slab import Slab
from sgai.methods.slab.gates import SlabContext
from sgai.methods.trainable import STEP_SIZE_ROWS, SigmoidNetwork, trainable_network

log = logging.getLogger(__name__)

OUTPUT_BYTES = 64  # for each weight of the output layer, which has several copies in float64


@dataclass(kw_only=True)
class FittedSlabs(Fitted):
    """With the geometry's pictures, and the scores of its subspace classifier."""

    network: SigmoidNetwork
    geometry: Geometry
    cache: Cache
    method: Slab

    def figures(self, data: TrainingSet) -> Figures:
        if self.method.init != "sgai":
            return {}
        from sgai.methods.slab import figures  # Matplotlib is slow to import

        directions = partial(figures.loadings_figure, self.geometry, data.feature_names)
        if data.preprocessing["kind"] == "pixels":
            scaling = self.network.standardizer
            to_pixels = scaling.undo if scaling else nn.Identity()
            directions = partial(
                figures.directions_figure, self.geometry, data.input_shape, to_pixels
            )
        spectra = partial(figures.spectra_figure, self.geometry, self.method)
        return {"geometry/spectra": spectra, "geometry/means_and_directions": directions}

    def activation_figures(self, activations: Tensor) -> Figures:
        from sgai.methods.slab.figures import gates_grid

        gates = gates_grid(self.geometry, activations, self.method.init == "sgai")
        return {"network/gate_activations": gates}

    def reference_scores(
        self, splits: Mapping[str, TrainingSet], lam: float, val_accuracy: float | None
    ) -> dict[str, Any]:
        def accuracies(split: str, *lams: float) -> list[float]:
            rows, labels = splits[split].rows, splits[split].target.values
            rows = replace(rows, device=geometry_device(rows.device))
            rows = rows.through(self.network.standardizer) if self.network.standardizer else rows
            score = partial(subspace_accuracies, self.geometry, rows, labels, lams)
            return self.cache.remember(f"{split} accuracies at {lams}", score)

        if self.method.init != "sgai":  # a baseline takes only its width from the geometry
            return {}
        test, no_residual = accuracies("test", lam, 0)
        val = accuracies("val", lam)[0] if "val" in splits else None
        if val and val_accuracy is not None and splits["val"].rows.ranks.rank == 0:
            self.warn_about_poor_start(val_accuracy, val)
        return {
            "subspace_accuracy": test,
            "subspace_accuracy_no_residual": no_residual,
            "subspace_val_accuracy": val,
        }

    def warn_about_poor_start(self, start: float, subspace: float) -> None:
        """Otherwise a study at a small width would show S-GAI last, and not say why."""
        if self.method.readout == "mean" and start < subspace / 2:
            log.warning(
                "warning: the network starts at %.0f%%%s, and its subspace classifier has %.0f%%. "
                "readout=mean needs many directions: raise tau or width, or use readout=ridge",
                100 * start,
                ", below chance" * (start < 1 / len(self.geometry.classes)),
                100 * subspace,
            )


def fit(data: TrainingSet, method: Slab) -> FittedSlabs:
    source = replace(data.rows, device=geometry_device(data.rows.device))
    weights = data.target.weights(method.class_weight, data.sample_weight)
    source, target = usable_rows(source, data.target, weights)
    initializer, readout = load_parts(method.init, method.readout)
    n_classes, is_fitted = target.n_outputs, method.readout_traits.is_fitted
    least = method.width or least_width(target.strata, source.n_features, method)
    require_memory(least, n_classes, source, method)
    scaling = data.standardize(method.standardize)
    standardizer, inputs = standardize(source, scaling, target.strata, centre=is_fitted)

    # Every initialiser gets the geometry, as the baselines take S-GAI's width.
    options, started = method.geometry_options(n_classes), time.perf_counter()
    cache = inputs.cache.at(options, list(target.classes), inputs.device, inputs.ranks.size)
    geometry = cache.remember("geometry", lambda: decompose_classes(inputs, target, options))
    seconds = {"decomposition": time.perf_counter() - started}
    width = method.width or geometry.n_gates + method.n_linear_units(n_classes)
    require_memory(width, n_classes, source, method)

    generator = torch.Generator().manual_seed(method.seed)
    context = SlabContext(inputs, target, method.seed, generator, method.refits, geometry, method)
    with full_precision(inputs.device):
        hidden = set_layer(initializer, context, inputs.n_features, width, torch.float32)
        hidden = Layer(*(tensor.mul_(method.init_scale) for tensor in hidden))
        hidden = source.ranks.from_first(lambda: hidden)  # the ranks sum its activations
        if not all(tensor.isfinite().all() for tensor in hidden):
            raise InputError(
                "the gates' weights overflow float32: lower rho or beta, or standardize"
            )
        activations = replace(context, inputs=inputs.through(FixedLayer(hidden, inputs.device)))
        # A fitted readout's large weights cancel, so they are rounded only after rescaling.
        precision = torch.float64 if is_fitted else torch.float32
        output = set_layer(readout, activations, width, n_classes, precision)
        network = trainable_network(
            hidden, output, standardizer, TrainingSet(source, target), method
        )
    rho, beta = method.rho_and_beta
    summary = {"ranks": geometry.ranks if method.init == "sgai" else None, "rho": rho, "beta": beta}
    return FittedSlabs(
        network=network,
        summary=summary,
        seconds=seconds,
        geometry=geometry,
        cache=cache,
        method=method,
    )


def set_layer(
    part: Part, context: SlabContext, n_inputs: int, n_outputs: int, dtype: torch.dtype
) -> Layer:
    layer = zero_linear(n_inputs, n_outputs, dtype)
    part(layer, context)
    return Layer.of(layer)


def least_width(labels: Tensor, n_features: int, method: Slab) -> int:
    """The width, as far as it is known before any class is decomposed."""
    sizes = labels.bincount().tolist()
    per_class = method.components * min(method.rank or 1, n_features)
    directions = sum(min(size, per_class) for size in sizes)
    return 2 * (directions + len(sizes) * method.patches * DIRECTIONS_PER_PATCH)


def require_memory(width: int, n_classes: int, source: RowSource, method: Slab) -> None:
    """The layers are made in main memory, and the ridge readout is solved on the rows' device."""
    hidden = 16 * width * source.n_features  # with its temporary copies
    sampled = 24 * width * min(len(source), STEP_SIZE_ROWS)  # a sample's activations
    needs = [(CPU, hidden + sampled + OUTPUT_BYTES * width * n_classes)]
    if method.readout == "ridge":
        solving = ridge_bytes(len(source), width, n_classes)
        needs.append((source.device, hidden + 8 * width * n_classes + solving))
    advice = "lower width" if method.width else "lower tau, rank, components or patches"
    for device, n_bytes in sorted(needs, key=lambda need: -need[1]):
        require(n_bytes, device, f"a network of width {width:,} for {n_classes:,} classes", advice)
