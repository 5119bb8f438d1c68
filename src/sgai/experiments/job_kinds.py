"""Chooses the kind of job by the keys `model` and `init`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sgai._utils.memo import Memo
from sgai.experiments.embedding_job import EmbeddingJob
from sgai.experiments.job import Job
from sgai.experiments.layerwise_job import LayerwiseJob
from sgai.experiments.sigmoid_job import SigmoidJob
from sgai.experiments.slab_job import SlabJob
from sgai.options.architectures import EMBEDDING, is_slab
from sgai.options.parts import AUTO_INIT


def make_job(config: Mapping[str, Any], folder: Path, memo: Memo) -> Job:
    if config["model"] == EMBEDDING:
        return EmbeddingJob(config, folder, memo)
    if not is_slab(config):
        return LayerwiseJob(config, folder, memo)
    return (SigmoidJob if config["init"] == AUTO_INIT else SlabJob)(config, folder, memo)
