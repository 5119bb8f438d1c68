"""Hydra launchers under which a job that is killed does not affect the others."""

from hydra.core.plugins import Plugins


def register_launchers() -> None:
    """Hydra finds them by itself in an installed wheel, but not in an editable install."""
    plugins = Plugins.instance()
    from hydra_plugins import sgai  # after Hydra's own scan, which would define them again

    plugins.register(sgai.ParallelLauncher)
    plugins.register(sgai.SlurmLauncher)
    plugins.register(sgai.DistinctSweeper)
