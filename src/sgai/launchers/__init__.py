"""Hydra launchers under which one job's death costs no other job anything."""

from hydra.core.plugins import Plugins

from sgai.launchers.parallel import ParallelLauncher
from sgai.launchers.slurm import SlurmLauncher


def register_launchers() -> None:
    """Under the names that conf/hydra/launcher/ gives them.

    Hydra admits only names in `hydra_plugins`, and its scan of that namespace does not see an
    editable install.
    """
    for launcher in (ParallelLauncher, SlurmLauncher):
        Plugins.instance().class_name_to_class[f"hydra_plugins.sgai.{launcher.__name__}"] = launcher
