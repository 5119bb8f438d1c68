_target_: hydra_plugins.sgai.ParallelLauncher
n_jobs: null # null: one for each core
