"""Writes one job's TensorBoard events. Step 0 comes before training."""

import io
import json
import os
import struct
import time
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.summary import hparams, scalar, text

from sgai._utils.cache import NO_CACHE, Cache
from sgai._utils.class_figures import Grid
from sgai._utils.drawing import add_fallback_fonts
from sgai._utils.errors import naming_path
from sgai._utils.memo import Memo
from sgai.experiments.job_name import RUN_LABEL, parametrization_of
from sgai.experiments.results import Result
from sgai.methods.base import Figures, model_label
from sgai.methods.options import NETWORK_OPTIONS

SUFFIX = ".sgai"  # marks the event files that are ours to replace
CONFIG_COLUMNS = (
    *NETWORK_OPTIONS,
    "lam",
    "protocol",
    "val_fraction",
    "epochs",
    "batch_size",
    "shots",
    "label_noise",
    "scheduler",
    "early_stopping",
)
RESULT_COLUMNS = (
    "test_accuracy",
    "initial_test_accuracy",
    "val_accuracy",
    "cv_accuracy",
    "cv_rmse",
    "subspace_accuracy",
    "subspace_val_accuracy",
    "test_nll",
    "test_calibration_error",
    "test_rmse",
    "test_mae",
    "test_r2",
    "test_coverage",
    "width",
)


FRAMES, KEPT_FRAMES = Memo(), 12


def drawn(figure: Any) -> FigureCanvasAgg:
    add_fallback_fonts(figure)
    (canvas := FigureCanvasAgg(figure)).draw()
    return canvas


def filled_frame(grid: Grid) -> FigureCanvasAgg:
    """Blitting: the frame takes most of the time, and is drawn once for all jobs that share it."""

    def empty_frame() -> tuple[Axes, FigureCanvasAgg, Any]:
        canvas = drawn((axes := grid.frame()).figure)
        return axes, canvas, canvas.copy_from_bbox(axes.figure.bbox)

    axes, canvas, pixels = FRAMES.get("frame", grid.key, empty_frame, KEPT_FRAMES)
    canvas.restore_region(pixels)
    added = grid.fill(axes)
    for artist in (*added, *axes.collections, *axes.spines.values()):  # lines lie over the cells
        axes.draw_artist(artist)
    for artist in added:
        artist.remove()
    return canvas


def render(draw: Callable[[], Figure]) -> Summary.Image:
    """A picture that many jobs can show. SummaryWriter.add_figure would encode it each time."""
    canvas, png = filled_frame(draw) if isinstance(draw, Grid) else drawn(draw()), io.BytesIO()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.save(png, "PNG", compress_level=1)
    return Summary.Image(
        height=image.height, width=image.width, colorspace=3, encoded_image_string=png.getvalue()
    )


class Dashboard:
    """It writes at once. TensorBoard's own writer has a thread, whose errors cannot be caught."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_silent = False  # on all ranks but the first
        self.loggers: list[Any] = []  # the user's

    @cached_property
    def path(self) -> Path:
        """Made on first use, so that the events of a job that is not run again stay."""
        # An unfinished attempt's curves would be drawn over this one's.
        for stale in self.folder.rglob(f"events.out.tfevents.*{SUFFIX}"):
            stale.unlink()
        run = self.folder / os.environ.get(RUN_LABEL, "")  # TensorBoard names a run by its path
        run.mkdir(exist_ok=True)
        path = run / f"events.out.tfevents.{time.time():.6f}{SUFFIX}"
        append_event(path, file_version="brain.Event:2")
        return path

    def add(self, summary: Summary, epoch: int = 0) -> None:
        if not self.is_silent:
            append_event(self.path, summary=summary, step=epoch)

    def add_scalars(self, scalars: Mapping[str, float], epoch: int) -> None:
        for tag, value in scalars.items():
            self.add(scalar(tag, value), epoch)

    def tell_loggers(self, scalars: Mapping[str, float], step: int) -> None:
        for logger in self.loggers:
            logger.log_metrics(dict(scalars), step)

    def add_figures(self, figures: Figures, epoch: int, cache: Cache | None = None) -> None:
        """Draws them, unless `cache` has their pictures from an earlier job."""
        for tag, draw in () if self.is_silent else figures.items():
            picture = (cache or NO_CACHE).remember(tag, partial(render, draw))
            self.add(Summary(value=[Summary.Value(tag=tag, image=picture)]), epoch)

    def add_result(self, result: Result) -> None:
        """Fills the HParams tab. It takes its columns from one job, so all jobs write the same."""
        config = result["config"]
        data = config["data"]
        # A column holds one type, so null becomes 0.
        settings: dict[str, Any] = {key: config[key] or 0 for key in CONFIG_COLUMNS} | {
            "data": data.get("path") or data.get("_target_") or data["name"],
            "standardize": str(config["standardize"]).lower(),
            "model": model_label(config),
            "model.widths": str(config["model"].get("widths", "")),
            "backbone": config["backbone"] or "",
            "augment": config["augment"],
            "parametrization": parametrization_of(config) or "",
            **{key: json.dumps(config[key] or {}) for key in ("init_args", "readout_args")},
            "rho": result["rho"] or 0,
            "beta": result["beta"] or 0,
            "optimizer": config["optimizer"]["name"],
            **{
                f"optimizer.{key}": config["optimizer"].get(key, 0.0)
                for key in ("lr", "weight_decay", "momentum")
            },
            "precision": str(config["trainer"].get("precision")),
        }
        # As scalars, the final scores would be charts of one dot.
        scores = {
            f"result/{key}": result[key] for key in RESULT_COLUMNS if result.get(key) is not None
        }
        columns = {f"result/{key}": result.get(key) or 0 for key in RESULT_COLUMNS}
        # SummaryWriter.add_hparams would put these in a second, empty run.
        for summary in hparams(settings | columns, dict.fromkeys(("val/accuracy", "train/loss"))):
            self.add(summary)
        rows = [f"| {tag.removeprefix('result/')} | {value:.4g} |" for tag, value in scores.items()]
        self.add(text("result", "\n".join(["| score | value |", "|---|---|", *rows])))
        self.tell_loggers(scores, result["history"][-1]["step"] or 0)
        for logger in self.loggers:
            logger.log_hyperparams(settings)
            logger.finalize("success")


def append_event(path: Path, **fields: Any) -> None:
    """As a TFRecord. TensorBoard's own checksum is in Python, and takes longer than the drawing."""
    event = Event(wall_time=time.time(), **fields).SerializeToString()
    with naming_path(path), path.open("ab") as file:
        file.write(with_checksum(struct.pack("<Q", len(event))) + with_checksum(event))


def with_checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
