"""Imports what a job needs, without the optional libraries of Lightning's torchmetrics."""

import functools
import gc
from importlib import import_module
from typing import Any
from unittest.mock import patch

from lightning_utilities.core import imports

# torchmetrics imports each one that is installed, for metrics such as BERTScore and FID.
OPTIONAL = ("transformers", "torchvision", "scipy")


@functools.cache
def import_job(has_own_code: bool) -> None:
    """Those metrics are then missing, unless the job has code of the user's that may want them."""
    meets, has_package = imports.RequirementCache.__bool__, imports.package_available

    def is_met(cache: Any) -> bool:
        return not str(cache.requirement).startswith(OPTIONAL) and meets(cache)

    def is_available(name: str) -> bool:
        return name not in OPTIONAL and has_package(name)

    # The imports make a million objects that stay, and that the collector need never visit.
    gc.disable()
    try:
        if not has_own_code:
            with (
                patch.object(imports.RequirementCache, "__bool__", is_met),
                patch.object(imports, "package_available", is_available),
            ):
                import_module("torchmetrics")
        import_module("sgai.experiments.run")
    finally:
        gc.freeze()
        gc.enable()
