# Every combination, as with hydra/sweeper=basic, but each distinct job only once.
_target_: hydra_plugins.sgai.DistinctSweeper
max_batch_size: null
params: null
