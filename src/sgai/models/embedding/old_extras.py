"""Takes the training rows out of the extras of format 3, before they are written again."""

from collections.abc import Mapping

from torch import Tensor

from sgai.models.embedding.masking import MIN_ROWS

DETECTOR = "detector."  # begins the names of the tensors of a table model's head for `reject`
BY_CLASS = ("means", "directions", "discounts", "weight", "bias")


def without_rows(extras: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Later extras stay as they are. An embedding head keeps only what `reject` needs."""
    if "spare_rows" in extras:
        return {name: tensor for name, tensor in extras.items() if name == "thresholds"}
    discounts = extras.get(f"{DETECTOR}scores.discounts")  # n / (n + 1)
    if discounts is None or (is_kept := discounts > (MIN_ROWS - 0.5) / (MIN_ROWS + 0.5)).all():
        return dict(extras)
    if not is_kept.any():
        return {}
    names = [f"{DETECTOR}scores.{name}" for name in BY_CLASS]
    kept = dict(extras) | {name: extras[name][is_kept] for name in names}
    centre = kept[names[0]].mean(0)  # all the means summed to 0, which would give the dropped one
    return kept | {name: kept[name] - centre for name in (names[0], f"{DETECTOR}whiten.bias")}
