"""Finds out by trial how a model takes the user's batches, and gives the passes over them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai.methods.layerwise import LayerwiseOptions
from sgai.methods.layerwise.examples import Batch, Convention, Examples, conventions
from sgai.methods.layerwise.passes import Around, Passes
from sgai.methods.layerwise.sample import MIN_ROWS, draw_batches, in_groups
from sgai.methods.layerwise.tasks import (
    checked_labels,
    is_labelled,
    require_logits,
    require_variety,
    task_of,
)

# Where a leaf's rows are looked for: first, second as in a sequence-first batch, or nowhere.
ROW_AXES = (0, 1), (1, 0), ()
MAX_WHOLE_ROWS = 1024  # of a batch that is tried whole, although its rows seem to have an axis


def passes_over(
    model: nn.Module, data: object, options: LayerwiseOptions, around: Around, n_classes: int | None
) -> Passes:
    batches, size = draw_batches(data, model.forward, options.max_rows)
    has_labels = options.could_use_labels and all(b.labels is not None for b in batches)
    if options.needs_labels and not has_labels:
        raise InputError(
            "the data must be (inputs, labels), or come in such batches, or in dictionaries with "
            'the key "labels". A start that needs no labels is init="pca"'
        )
    passes, sample = first_that_works(model, batches, around)
    if has_labels:
        if len(shapes := {tuple(batch.labels.shape[1:]) for batch in sample}) > 1:
            raise InputError(
                f"each row needs one class label, or targets of one shape; got {shapes}"
            )
        passes.task, sample = with_checked_labels(passes, sample, options, n_classes)
    else:
        sample = [b._replace(labels=torch.zeros(len(b.labels), dtype=torch.long)) for b in sample]
    for leaf in (leaf for batch in sample for leaf in batch.leaves if isinstance(leaf, Tensor)):
        if (
            leaf.is_floating_point()
            and leaf.numel()
            and not torch.stack(leaf.aminmax()).isfinite().all()
        ):
            raise InputError("the inputs hold NaN or infinity")
    passes = passes.over(in_groups(sample, size))
    require_rows(passes.n_rows)
    return passes


def require_rows(count: int) -> None:
    if count < MIN_ROWS:
        raise InputError(f"the sample needs {MIN_ROWS} or more rows; got {count}")


def first_that_works(
    model: nn.Module, batches: list[Batch], around: Around
) -> tuple[Passes, list[Examples]]:
    probe, errors = max(batches, key=lambda batch: batch.n_rows), []

    def attempt(convention: Convention) -> tuple[Passes, list[Examples]] | None:
        tried = set()
        for axes in ROW_AXES:
            examples = Examples.of(convention.arguments(probe.inputs), probe, axes)
            if examples.axes in tried or (not axes and probe.n_rows > MAX_WHOLE_ROWS):
                continue
            tried.add(examples.axes)
            try:
                passes = Passes(model, examples, around)
            except InputError as error:
                errors.append(error)
                continue
            if examples.axes is None:
                usable, axes = without_remainder(batches), ()
            else:
                usable = batches
            return passes, [Examples.of(convention.arguments(b.inputs), b, axes) for b in usable]
        return None

    guesses = {}
    for convention in conventions(probe.inputs, model.forward):
        if found := attempt(convention):
            if convention.guess is None:
                return found
            guesses[convention.guess] = found
    if len(guesses) > 1:
        raise InputError(
            f"a batch has {', '.join(map(str, guesses))}, and the model takes any of them: keep "
            "one, or give it the name of forward's argument"
        )
    if not guesses:
        raise errors[0]
    return next(iter(guesses.values()))


def without_remainder(batches: Sequence[Batch]) -> list[Batch]:
    """A model that cannot take a part of a batch may not take a smaller last one either."""
    size = max(batch.n_rows for batch in batches)
    full = [batch for batch in batches if batch.n_rows == size]
    return full if len(full) == len(batches) - 1 > 1 else list(batches)


def with_checked_labels(
    passes: Passes, sample: list[Examples], options: LayerwiseOptions, n_classes: int | None
) -> tuple[str, list[Examples]]:
    """The task, and the sample without its unlabelled rows, where a batch can be divided."""
    if not passes.trace.is_flat:
        raise InputError(
            "the model must give one row of logits for each input, and gives one at each position. "
            'To set its layers with no labels, pass init="pca" and readout=None'
        )
    given = torch.cat([batch.labels for batch in sample])
    task = "classification" if n_classes else task_of(given, passes.trace.n_logits, options.task)
    if options.class_weight is not None and task != "classification":
        raise InputError(f"class_weight is for one class to a row, and the task is {task}")
    labels, sizes = checked_labels(given, task), [len(batch.labels) for batch in sample]
    is_kept = is_labelled(labels)
    require_rows(int(is_kept.sum()))
    require_variety(labels[is_kept], task)
    if task == "classification":
        n_inputs = passes.sample[0].numbers_per_row
        require_logits(passes.trace, labels, n_inputs, options.layers, n_classes)
    checked = []
    for batch, own, kept in zip(sample, labels.split(sizes), is_kept.split(sizes), strict=True):
        batch = batch._replace(labels=own)
        checked.append(
            batch if batch.axes is None or kept.all() else batch.take(kept.nonzero()[:, 0])
        )
    return task, checked
