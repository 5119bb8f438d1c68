"""Lets pickles of format 1 open: they name classes in a package `sgai.networks`."""

import sys

from sgai.geometry import standardizer
from sgai.models import step_sizes, storage, trainable

for module in (standardizer, step_sizes, storage, trainable):
    sys.modules[f"{__name__}.{module.__name__.rpartition('.')[2]}"] = module
