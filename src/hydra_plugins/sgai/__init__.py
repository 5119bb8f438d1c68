"""sgai's launchers and its sweeper, in the one namespace from which Hydra accepts plugins."""

from sgai.cli import sweeper
from sgai.experiments.launchers import parallel, slurm


class ParallelLauncher(parallel.ParallelLauncher):
    pass


class SlurmLauncher(slurm.SlurmLauncher):
    pass


class DistinctSweeper(sweeper.DistinctSweeper):
    pass
