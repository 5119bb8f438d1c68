"""Tells the task from the labels and the model's outputs, and makes the labels a `Target`."""

import math
from collections.abc import Sequence

from torch import Tensor

from sgai._utils.errors import InputError
from sgai.core.target import Target
from sgai.core.vector_targets import LabelSets, Quantities
from sgai.methods.layerwise import ALL
from sgai.methods.layerwise.tracing import Trace

IGNORED = -100  # as in torch's cross_entropy
MAX_SPARE_OUTPUTS = 10  # or as many as there are classes
IMAGENET_CLASSES = 1000  # the default head of torchvision's and timm's models


def task_of(labels: Tensor, n_outputs: int, given: str) -> str:
    """For all the sample's labels. One label that is on or off is a classification."""
    values = as_columns(labels)
    width, known = values.shape[1], values[is_labelled(values)]
    if not values.isfinite().all():
        raise InputError("the labels hold NaN or infinity: leave those rows out")
    if width not in (1, n_outputs) or (
        given in ("regression", "multilabel") and width != n_outputs
    ):
        is_one_hot = given in ("auto", "classification") and are_distributions(known)
        if not is_one_hot or labels.ndim > 2:
            raise InputError(
                f"each row needs one class label, or one target for each of the model's "
                f"{n_outputs:,} outputs; got labels of shape {tuple(labels.shape[1:])} for each"
            )
    if given != "auto":
        return "classification" if given == "multilabel" and width == 1 else given
    if width > 1:
        if are_distributions(known):
            return "classification"
        is_on_or_off = len(known.unique()) <= 2 and ((known >= 0) & (known <= 1)).all()
        return "multilabel" if is_on_or_off else "regression"
    # Two values, such as 1 and 2, are more likely misnumbered classes than a quantity.
    return "regression" if n_outputs == 1 and len(known.unique()) > 2 else "classification"


def as_columns(labels: Tensor) -> Tensor:
    return labels.double().reshape(len(labels), math.prod(labels.shape[1:]))


def are_distributions(rows: Tensor) -> bool:
    """One-hot, smoothed or mixed labels."""
    return bool((rows >= 0).all() and ((rows.sum(1) - 1).abs() < 1e-3).all())


def checked_labels(labels: Tensor, task: str) -> Tensor:
    """(n,) class numbers, or else (n, outputs) floats. A row to skip holds `IGNORED`."""
    values = as_columns(labels)
    if task == "regression":
        return values
    is_ignored = ~is_labelled(values)
    known = values[~is_ignored]
    if task == "multilabel":
        if (is_wrong := (known < 0) | (known > 1)).any():
            raise InputError(
                f"with task=multilabel, labels must be 0 or 1; got {known[is_wrong][0]:g}"
            )
        return values.round()  # they may be smoothed
    if values.shape[1] > 1:
        if not are_distributions(known):
            raise InputError("with task=classification, each row needs one class label")
        return values.argmax(1).masked_fill_(is_ignored, IGNORED)
    if (is_wrong := (known < 0) | (known != known.round())).any():
        raise InputError(
            f"labels must be class numbers from 0; got {known[is_wrong][0]:g}. To predict a "
            'number, give the model one output, and pass task="regression"'
        )
    return values[:, 0].long()


def is_labelled(labels: Tensor) -> Tensor:
    return (as_columns(labels) != IGNORED).all(1)


def target_of(labels: Tensor, task: str | None) -> Target:
    """Quantities keep their units."""
    if task in ("regression", "multilabel"):
        kind = Quantities if task == "regression" else LabelSets
        return kind(labels, range(labels.shape[1]))
    return Target.numbered(labels)


def require_variety(labels: Tensor, task: str) -> None:
    if (labels == labels[0]).all():
        if task == "classification":
            raise InputError(f"the data needs 2 or more classes; all labels are {int(labels[0])}")
        raise InputError("all rows have the same target")


def require_logits(
    trace: Trace, labels: Tensor, n_inputs: int, layers: Sequence[str] | None, n_classes: int | None
) -> None:
    """Refuses outputs that are plainly no logits of the labels' classes.

    Outputs beyond the last label may be classes that the sample lacks, so a few are allowed,
    unless `n_classes` is known.
    """
    n_logits, last = trace.n_logits, int(labels.max())
    if n_classes not in (None, n_logits):
        raise InputError(f"the model gives {n_logits} logits, but the data has {n_classes} classes")
    n_classes = n_classes or last + 1
    if n_classes > max(n_logits, 2):
        raise InputError(
            f"the labels go up to {last}, but the model gives {n_logits} logits, for the "
            f"classes 0 to {max(n_logits, 2) - 1}"
            + '. If they are a quantity, pass task="regression"'
            * (n_logits == 1)
        )
    if n_logits <= n_classes or layers not in (None, ALL):
        return
    found = f"the model gives {n_logits:,} outputs for {n_classes:,} classes"
    if n_inputs in trace.output_sizes:
        raise InputError(
            f"{found}, and returns as many numbers as it takes, like an autoencoder. To set its "
            'layers with no labels, pass init="pca" and readout=None'
        )
    is_few = n_logits - n_classes <= max(n_classes, MAX_SPARE_OUTPUTS)
    if layers is None and not is_few and n_logits != IMAGENET_CLASSES:
        raise InputError(
            f"{found}, so they are hardly those classes' logits: give its last layer "
            f'{n_classes:,} outputs, or pass layers="all" or the names of the layers to set'
        )
