r"""Hydra launchers under which a job that is killed does not affect the others.

# The parallel launcher

`hydra.launcher.n_jobs` jobs run at a time: by default one for each physical core, or all of a
smaller sweep. They get equal shares of the cores as threads, or `OMP_NUM_THREADS` if you set it.
Each holds its own copy of the data, so lower `n_jobs` if memory is short; a job that the system
kills fails alone. On a machine with several GPUs, all jobs use the same ones: those that
`trainer.devices` names.

# SLURM

```sh
python -m sgai.train experiment=paper hydra.sweep.dir=paper hydra/launcher=slurm \
    hydra.launcher.partition=gpu hydra.launcher.timeout_min=30 trainer.accelerator=gpu
```

- `hydra.launcher.partition`: By default the cluster's.
- `gpus_per_node`: By default `trainer.devices` if `trainer.accelerator=gpu`, else none.
- `cpus_per_task`: By default 2. Also the thread count, up to the physical cores, unless
  `OMP_NUM_THREADS` is set.
- `mem_gb`: By default 8.
- `timeout_min`: By default 60. It must cover the start, the geometry and at least one epoch.
- `max_num_timeout`: By default 20. How often a job at its time limit is queued again, to resume
  from its checkpoint.
- `array_parallelism`: By default 256. Most jobs at a time.

The other keys of hydra-submitit-launcher work too, such as `account`, `qos`, `gres` and `setup`.
`mem_per_cpu` and `mem_per_gpu` replace `mem_gb`, and `cpus_per_gpu` replaces `cpus_per_task`.

- A job that is preempted or requeued resumes from its last epoch, and the command waits for it. As
  under submitit itself, a job ignores SIGTERM, and queues itself again on SIGUSR2.
- The command downloads missing data itself, since compute nodes often have no network. It also
  checks finished jobs itself, and queues only the rest. So the environment, the data and
  `hydra.sweep.dir` must lie on a file system that it shares with the nodes.
- It then waits, to print the table. If you end it, the jobs run on: it has printed the `scancel`
  that ends them. Use that before you run the command again, or each live job is queued a second
  time, only to wait for the first.
- SLURM's own logs are in `.submitit/` under the sweep's folder.
- For more jobs than the cluster's `MaxArraySize`, set `hydra.sweeper.max_batch_size`.

The tests use a SLURM of two nodes on one machine, without GPUs. A request for GPUs is checked only
as the text of the batch script.

# Several devices or machines for one job

`trainer.devices=2` uses DDP on one machine, alone or under any launcher. The job starts a process
for each device, so on SLURM it stays one task.

For several machines, set `trainer.num_nodes`, with `trainer.devices` on each. Under SLURM each rank
is then a task, and `cpus_per_task` counts for each:

```sh
python -m sgai.train -m trainer.num_nodes=2 trainer.devices=4 trainer.accelerator=gpu \
    hydra/launcher=slurm
```

Or run this on each machine, with its own `--node-rank`:

```sh
torchrun --nnodes=2 --node-rank=0 --nproc-per-node=4 --master-addr=FIRST_MACHINE \
    -m sgai.train trainer.num_nodes=2 trainer.devices=4
```

The result equals one process's up to rounding, except under BatchNorm or dropout.

- Standardising, class statistics, the ridge's equations, all scores: Each sums over its share of
  the rows, and `torch.distributed` adds the sums.
- Classes for Lanczos or the SVD, and clustering: Each takes whole classes, so a class with most of
  the rows is not shared.
- Training: Each takes its share of every batch of `batch_size` rows. No row is repeated.
- The data's fingerprint, which takes one pass over all rows; a deep model's start, from a sample:
  The first rank alone.
- Decoding tables, images and npz files: Each rank does all of it, into its own store. For large
  data, prefer npy.

All machines need the data and the output folder at the same paths, and to resume they must share
that folder. The ranks compare their labels and a sample of their rows. The first rank writes the
results. Under torchrun, `-m` runs its jobs in turn and ends at the first that fails.
"""

from hydra.core.plugins import Plugins


def register_launchers() -> None:
    """Hydra finds them by itself in an installed wheel, but not in an editable install."""
    plugins = Plugins.instance()
    from hydra_plugins import sgai  # after Hydra's own scan, which would define them again

    plugins.register(sgai.ParallelLauncher)
    plugins.register(sgai.SlurmLauncher)
    plugins.register(sgai.DistinctSweeper)
