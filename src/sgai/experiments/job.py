"""One job, from a checked config to its result and its model file."""

import logging
import math
import platform
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sgai._utils.cache import digest
from sgai._utils.class_figures import confusion_grid
from sgai._utils.errors import InputError, recorded_warnings
from sgai._utils.files import csv_bytes, write_atomically
from sgai._utils.memo import Memo
from sgai._utils.quantity_figures import predicted_plot, residual_plot
from sgai.data.labels import positive_class
from sgai.data.tables.columns import readings
from sgai.experiments import results
from sgai.experiments.add_ons import instantiate_target
from sgai.experiments.checks import Checks
from sgai.experiments.dashboard import Dashboard
from sgai.experiments.diagnostics import diagnose
from sgai.experiments.diagnostics_file import write_diagnostics
from sgai.experiments.held_out import cross_validated, held_out_scores, main_scores, on_unseen_keys
from sgai.experiments.history import History
from sgai.experiments.job_data import load_data, remembered_dataset, training_set
from sgai.experiments.job_name import config_hash
from sgai.experiments.keys import TRAINER_KEYS
from sgai.experiments.status import CHECKPOINT
from sgai.experiments.trainer import join_ranks, make_trainer
from sgai.methods.base import Figures
from sgai.methods.table import method_of, with_table_known
from sgai.storage import model_file
from sgai.storage.migrations.tensors import earlier_fingerprint
from sgai.training.network_module import NetworkModule
from sgai.training.ranking import decisions, ranking_scores
from sgai.training.regression_scores import Errors, measures
from sgai.training.scores import Scores, evaluate

log = logging.getLogger(__name__)

REPORTED_PACKAGES = ("sgai", "torch", "lightning", "hydra-core", "numpy")


def job_result(config: Mapping[str, Any], folder: Path, memo: Memo) -> results.Result | None:
    """Runs this rank's part of the job. The first rank gets the result."""
    with recorded_warnings() as messages:
        job = Job(config, folder, memo)
        result = job.run()
    if job.ranks.size > 1:
        weights = digest(*job.model.network.export().state_dict().values())
        log.info("rank %d ends with the weights %s", job.ranks.rank, weights[:16])
    return result and result | {"warnings": messages}


class Job:
    """Reads the data, lets the method fit a network, and trains, scores and saves that."""

    def __init__(self, config: Mapping[str, Any], folder: Path, memo: Memo) -> None:
        self.started = time.perf_counter()
        self.config, self.folder = config, folder
        self.dashboard = Dashboard(folder)
        self.history = History(self.dashboard, folder / CHECKPOINT, config)
        self.checks = Checks(config, self.history)
        self.has_checks = bool(config["val_every"] or config["diagnostics"])
        # The Trainer first, so that a mistake in its options shows before any data is read.
        self.trainer = make_trainer(
            config, folder, [*[self.checks] * self.has_checks, self.history]
        )
        self.dashboard.loggers = self.trainer.loggers
        reading_started = time.perf_counter()
        # Before the ranks join, as a user's DataModule might then give each only a part.
        remembered_dataset(config, memo)
        self.ranks = join_ranks(self.trainer)
        self.device, self.is_first = self.ranks.device, self.ranks.rank == 0
        self.dashboard.is_silent = not self.is_first
        self.data = load_data(config, memo, self.ranks)
        self.dataset = self.data.dataset
        self.seconds = {"data": time.perf_counter() - reading_started}
        fingerprints = self.data.fingerprint, earlier_fingerprint(self.dataset)
        self.history.owners = [f"{config_hash(config)} {known}" for known in fingerprints if known]
        for key in ("early_stopping", "val_every"):
            if config[key] and self.history.will_train and "val" not in self.data.splits:
                raise InputError(f"{key} needs validation rows, and this data set has none")
        if (
            self.dataset.train.is_regression
            and self.history.will_train
            and self.device.type == "mps"
        ):
            raise InputError("training a regression needs float64: set trainer.accelerator=cpu")
        make_model = partial(instantiate_target, "model", config["model"])
        task = "regression" if self.dataset.train.is_regression else "classification"
        keys = with_table_known(config, self.dataset.preprocessing, task)
        counts = self.dataset.train.strata.bincount()
        self.majority = int(counts.argmax())
        self.positive = positive_class(counts.tolist()) if self.dataset.class_names else 1
        self.architecture = keys["model"]
        self.method = method_of({**keys, "make_model": make_model})
        self.model = NetworkModule.for_job(keys, self.method)

    def run(self) -> results.Result | None:
        """All ranks take part in each step. The first writes the files, and returns the result."""
        history = self.history
        history.checkpoint, done_epochs = self.ranks.from_first(history.find_checkpoint)
        self.fit()
        network = self.exported()
        history.record_start(self.trainer, network, self.data.splits, self.ranks)
        self.checks.start(self.exported, self.data, self.ranks)
        self.dashboard.add_figures(self.fitted.figures(self.splits["train"]), 0, self.fitted.cache)
        final = initial = self.test(network)
        if not done_epochs:
            history.save(self.trainer)
        if self.history.will_train:
            final = self.test(network := self.train(done_epochs))
            if self.is_first:
                self.checks.draw_regions(network, self.kept_epoch)
        if self.is_first:
            test, seed = self.data.splits.get("test"), self.config["seed"]
            diagnostics = diagnose(network, self.fitted.extras, self.dataset, test, final, seed)
            if isinstance(final, Scores):
                diagnostics["decisions"] = decisions(
                    final.probabilities, final.labels, self.positive
                )
            write_diagnostics(self.folder, diagnostics)
        result = self.describe(network, initial, final)
        if not self.is_first:
            return None
        self.save(network)
        self.dashboard.add_result(result)
        if isinstance(final, Scores):
            log.info("test NLL %.4f, calibration error %.4f", final.nll, final.calibration_error)
        return result

    @property
    def kept_epoch(self) -> int:
        """The epoch whose network is scored and saved."""
        best = self.history.best_epoch if self.config["early_stopping"] else None
        return len(self.history.epochs) - 1 if best is None else best

    def fit(self) -> None:
        """Gives the model its starting weights, the same on all ranks."""
        data = self.data
        data.move_to(self.device)
        self.splits = {
            name: training_set(self.dataset, rows, rows.source(self.device, ranks=self.ranks))
            for name, rows in data.splits.items()
        }
        train, started = self.splits["train"], time.perf_counter()
        self.fitted = self.method.fit(
            replace(train, rows=replace(train.rows, cache=data.training_cache))
        )
        self.seconds |= self.fitted.seconds | {"geometry": time.perf_counter() - started}
        if "test" not in data.splits and self.fitted.held_out is None:
            self.fitted.held_out = cross_validated(self.method, train)
        self.model._start_from(self.fitted.network, train.target)
        self.trainer.strategy.connect(self.model)  # so that a checkpoint can be saved untrained
        if not self.needs_single_steps():
            data.in_blocks = True
            self.history.steps_per_epoch = math.ceil(len(train.rows) / data.batch_size)
            self.model._total_steps = self.history.steps_per_epoch * self.config["epochs"]

    def needs_single_steps(self) -> bool:
        """Inside a block, a step has no callback, DDP or other option of the Trainer."""
        options = self.config["trainer"]
        is_plain = options.keys() <= TRAINER_KEYS.keys() and self.trainer.precision == "32-true"
        is_plain &= not (self.config["callbacks"] or self.config["logger"] or self.has_checks)
        return not self.fitted.network.has_cheap_steps or self.ranks.size > 1 or not is_plain

    def exported(self) -> nn.Sequential:
        """The first rank's network: BatchNorm statistics differ after the last step."""
        network = self.model.network.export()
        if self.ranks.size > 1:
            network.load_state_dict(self.ranks.from_first(network.state_dict))
        return network.to(self.device)

    def train(self, done_epochs: int) -> nn.Sequential:
        checkpoint = self.history.checkpoint if done_epochs else None
        if checkpoint and self.is_first:
            log.warning("%s goes on after epoch %d", self.folder.name, done_epochs)
        self.trainer.fit(self.model, self.data, ckpt_path=checkpoint, weights_only=True)
        if self.model.network is not self.fitted.network and self.is_first:
            log.warning(
                "the checkpoint began from another network than this release builds. The ranks, "
                "the subspace scores and the scores before training are those of the new one. To "
                "train that, run the job in a new folder"
            )
        self.started -= self.history.epochs[done_epochs]["seconds"]  # earlier attempts' training
        if self.config["early_stopping"] and self.is_first:  # `exported` gives it to all ranks
            best = torch.load(self.history.best_checkpoint, "cpu", weights_only=True)
            self.model.load_state_dict(best["state_dict"])
        network = self.exported()
        # The loss is checked before each step, so the last step is still unchecked.
        if not all(weights.isfinite().all() for weights in network.parameters()):
            raise InputError("the weights are not finite after training: lower optimizer.lr")
        return network

    def save(self, network: nn.Sequential) -> None:
        dataset = self.dataset
        model_file.save(
            network,
            self.folder,
            dataset.class_names,
            dataset.input_shape,
            dataset.preprocessing | ({"positive": 0} if self.positive == 0 else {}),
            dataset.feature_names,
            self.architecture,
            self.fitted.extras,
        )
        if dataset.held_out:
            rows = chain([list(dataset.held_out)], zip(*dataset.held_out.values(), strict=True))
            write_atomically(self.folder / "test_rows.csv", csv_bytes(rows))

    def test(self, network: nn.Sequential) -> Scores | Errors:
        """Scores the network as it would be saved, so that the model file gives the same."""
        if rows := self.data.splits.get("test"):
            scores = evaluate(network, rows, self.ranks)
        else:
            assert self.fitted.held_out is not None
            scores = held_out_scores(network, self.fitted.held_out)
        figures: Figures
        if isinstance(scores, Errors):
            drawn = scores.sample()
            figures = {
                "network/predicted": partial(predicted_plot, drawn["true"], drawn["predicted"]),
                "network/residuals": partial(residual_plot, **drawn),
            }
        else:
            figures = {
                "network/confusion_matrix": confusion_grid(
                    self.dataset.class_names, scores.confusion
                ),
                **(self.fitted.activation_figures(scores.activations) if rows else {}),
            }
        self.dashboard.add_figures(figures, self.kept_epoch)
        return scores

    def score_fields(self, network: nn.Sequential, initial: Any, final: Any) -> dict[str, Any]:
        """`initial` and `final` are what `test` gave."""
        val: Any = self.data.splits.get("val")
        # Scored again, as the Trainer's options may skip the last check.
        is_scored = val is not None and (self.history.will_train or isinstance(final, Errors))
        val = evaluate(network, val, self.ranks) if is_scored else None
        if isinstance(final, Scores):
            return {
                "initial_test_accuracy": initial.accuracy,
                "test_accuracy": final.accuracy,
                "val_accuracy": val.accuracy if val else self.history.epochs[0]["val_accuracy"],
                "test_balanced_accuracy": final.balanced_accuracy,
                "test_nll": final.nll,
                "test_calibration_error": final.calibration_error,
                **ranking_scores(final.probabilities, final.labels, self.positive),
                "baseline_accuracy": float((final.labels == self.majority).double().mean()),
            }
        validation = measures(val.true, val.predicted) if val else {}
        return {
            **dict.fromkeys(
                (
                    *results.ACCURACY_FIELDS,
                    "val_accuracy",
                    "test_nll",
                    "test_calibration_error",
                    *results.RANKING_FIELDS,
                )
            ),
            "initial_test_rmse": initial.curves()["rmse"],
            **final.fields(float(self.data.splits["train"].labels.mean())),
            **{f"val_{name}": validation.get(name) for name in ("rmse", "r2")},
        }

    def other_fields(self, network: nn.Sequential) -> dict[str, Any]:
        """The scores that need no test set, and what became of a table's columns."""
        held_out, plan = self.fitted.held_out, self.dataset.preprocessing
        folds = main_scores(held_out_scores(network, held_out)) if held_out else {}
        folds |= {"copies": held_out.n_copies} if held_out else {}
        return {
            **dict.fromkeys(results.FOLD_FIELDS),
            **{f"cv_{name}": value for name, value in folds.items()},
            "rows": {name: len(rows) for name, rows in self.data.splits.items()}
            | {"test": len(self.dataset.test), "is_split": bool(self.dataset.held_out)},
            "unseen_keys": on_unseen_keys(self.method, self.dataset, self.splits["train"]),
            "columns": readings(plan, self.fitted.scored_features) if "columns" in plan else None,
        }

    def describe(
        self, network: nn.Sequential, initial: Scores | Errors, final: Scores | Errors
    ) -> results.Result:
        versions = {name: version(name) for name in REPORTED_PACKAGES}
        start = self.history.epochs[0]["val_accuracy"]
        references: dict[str, Any] = {"ranks": None}  # which go with the subspace scores
        if "test" in self.splits:
            references = self.fitted.reference_scores(self.splits, self.config["lam"], start)
        result = {
            "format_version": results.FORMAT_VERSION,
            "width": self.model.network.width,
            "parameters": sum(parameter.numel() for parameter in network.parameters()),
            **dict.fromkeys(results.GEOMETRY_FIELDS),
            **self.fitted.summary,
            **references,
            "versions": versions | {"python": platform.python_version()},
            "config": dict(self.config),
            "data_fingerprint": self.data.fingerprint,
            "task": self.splits["train"].target.task,
            **self.score_fields(network, initial, final),
            **self.other_fields(network),
            "in_place_of_test": None,
            "kept_epoch": self.kept_epoch,
            "checkpoint": self.history.checkpoint.relative_to(self.folder).as_posix(),
            "history": self.history.epochs,
            "checks": self.history.checks,
            "seconds": {
                **self.seconds,
                "train": self.history.epochs[-1]["seconds"],
                "total": time.perf_counter() - self.started,
            },
        }
        if self.dataset.test:
            return result
        return results.without_test_set(
            result, "validation rows" if "val" in self.splits else "held-out folds"
        )
