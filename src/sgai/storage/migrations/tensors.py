"""The migrations of what holds tensors: a model file's extras, and pickled objects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sgai._utils.global_state import standard_settings
from sgai.data.dataset import Dataset
from sgai.data.images import FULL
from sgai.geometry.moments import Moments
from sgai.methods.base import Method
from sgai.methods.embedding.fit import HeadState
from sgai.methods.embedding.head import fit_head
from sgai.methods.embedding.statistics import MIN_ROWS, Statistics
from sgai.methods.embedding.unknown import DETECTOR
from sgai.methods.table import method_of
from sgai.methods.trainable import StepSizes
from sgai.storage.migrations import PAPERS_MODEL

BY_CLASS = ("means", "directions", "discounts", "weight", "bias")


def migrate_extras(extras: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A head of format 3 has no tails. It has spare rows, which an update uses and then drops."""
    extras = dict(extras)
    if "tickets" in extras:
        extras["reservoir_keys"] = extras.pop("tickets")
        extras["tails"] = with_tails(Moments(*(extras[name] for name in Moments._fields[:4]))).tails
    return extras


def migrate_estimator(state: Mapping[str, Any]) -> dict[str, Any]:
    """A pickled estimator's attributes."""
    state = dict(state)
    if "_learnt" in state:
        state["_state"] = state.pop("_learnt")
    if "_detector" in state:
        state["_extras"] = without_small_classes(state.pop("_detector"))
    if geometry := state.pop("_geometry", None):
        scaling = state.pop("_standardizer")
        state["_scaling"] = scaling and (scaling.shift, scaling.scale)
        state["_spectra"] = [vars(spectrum) for spectrum in geometry.subspaces or geometry.spectra]
        state["_owners"], state["_offsets"] = (
            geometry.owners,
            state.get("_offsets", torch.zeros(())),
        )
    return state


def earlier_fingerprint(dataset: Dataset) -> str | None:
    """As afaca73 made it, without a backbone's settings, if it embedded the same pixels."""
    if not (embedded := dataset.embedded):
        return None
    if dataset.preprocessing["backbone"].get("levels") not in (None, list(FULL)):
        return None
    return replace(dataset, embedded=embedded._replace(digests=embedded.digests[1:])).fingerprint


def with_tails(moments: Moments) -> Moments:
    """Estimates the tails where none were stored, from each class's last factor."""
    if len(moments.tails) == len(moments.counts):
        return moments
    energies = moments.energies
    shares = energies[:, -1] * (moments.counts - 1 - energies.shape[1]).clamp_min(0).sqrt()
    totals = moments.tail_root().square().sum(0).float()
    return moments._replace(tails=torch.outer(shares / shares.sum().clamp_min(1e-30), totals))


def without_small_classes(extras: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A table's detector of format 3 has their means, which give back their rows."""
    discounts = extras.get(f"{DETECTOR}scores.discounts")  # n / (n + 1)
    if discounts is None or (is_kept := discounts > (MIN_ROWS - 0.5) / (MIN_ROWS + 0.5)).all():
        return dict(extras)
    if not is_kept.any():
        return {}
    names = [f"{DETECTOR}scores.{name}" for name in BY_CLASS]
    kept = dict(extras) | {name: extras[name][is_kept] for name in names}
    centre = kept[names[0]].mean(0)  # all the means summed to 0, which would give the dropped one
    return kept | {name: kept[name] - centre for name in (names[0], f"{DETECTOR}whiten.bias")}


class Upgrader:
    """Pickle makes it in place of an old class. Given its state, it turns into today's object."""

    def upgraded(self, state: dict[str, Any]) -> object:
        raise NotImplementedError

    @standard_settings()
    def __setstate__(self, state: dict[str, Any]) -> None:
        new: Any = self.upgraded(dict(state))
        vars(self).update(vars(new))
        self.__class__ = type(new)


class OldMethod(Upgrader):
    def upgraded(self, state: dict[str, Any]) -> Method:
        return method_of(state)


class OldStepSizes(Upgrader):
    def upgraded(self, state: dict[str, Any]) -> StepSizes:
        return StepSizes(**state["_buffers"])


class OldSavedNetwork(Upgrader):
    def upgraded(self, state: dict[str, Any]) -> object:
        from sgai.storage.model_file import SavedNetwork  # which imports this file

        network = SavedNetwork()
        network.__setstate__({"architecture": dict(PAPERS_MODEL)} | state | {"_extras": {}})
        return network


class OldStatistics(Upgrader):
    def upgraded(self, state: dict[str, Any]) -> Statistics:
        state["reservoir_keys"], state["moments"] = (
            state.pop("tickets"),
            with_tails(state["moments"]),
        )
        return Statistics(**state)


class OldHeadState(Upgrader):
    def upgraded(self, state: dict[str, Any]) -> HeadState:
        fields = [state[name] for name in ("statistics", "factors", "is_balanced")]
        if "earlier" in state:
            return replace(HeadState(*fields), earlier=state["earlier"]).with_head(state["head"])
        new = HeadStateWithRows(*fields)
        vars(new)["head"] = state.get("head") or fit_head(new.statistics, new.totals)
        return new


class HeadStateWithRows(HeadState):
    """From afaca73. It predicts with its head of that time, whose weights give back some rows."""

    def without_rows(self) -> HeadState:
        return HeadState(self.statistics, self.factors, self.is_balanced).without_rows()
