"""Chooses the kind of job by the key `model`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sgai._utils.memo import Memo
from sgai.experiments.job import Job
from sgai.experiments.layerwise_job import LayerwiseJob
from sgai.experiments.slab_job import SlabJob
from sgai.options.architectures import is_slab


def make_job(config: Mapping[str, Any], folder: Path, memo: Memo) -> Job:
    return (SlabJob if is_slab(config) else LayerwiseJob)(config, folder, memo)
