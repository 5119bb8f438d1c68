defaults:
  - submitit_slurm

_target_: hydra_plugins.sgai.SlurmLauncher
name: sgai
partition: null
gpus_per_node: null # null: trainer.devices if trainer.accelerator=gpu, else none
cpus_per_task: 2
mem_gb: 8
timeout_min: 60
max_num_timeout: 20 # how often a job that reaches its time limit is queued again
signal_delay_s: 30 # the last epoch is already saved, so a job needs little notice
