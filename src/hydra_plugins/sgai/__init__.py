"""sgai's launchers, in the one namespace from which Hydra accepts plugins."""

from sgai.experiments.launchers import parallel, slurm


class ParallelLauncher(parallel.ParallelLauncher):
    pass


class SlurmLauncher(slurm.SlurmLauncher):
    pass
