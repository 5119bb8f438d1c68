# The keys and their defaults are declared in src/sgai/experiments/keys.py.
# `python -m sgai.train --help` explains them, and `--cfg job` prints them as YAML.
defaults:
  - _self_
  - keys
  - data: digits
  - model: slab
  - optimizer: adam
  - trainer: default
  - callbacks: none
  - logger: none
  - experiment: none
  - override hydra/sweeper: distinct
  - override hydra/job_logging: quiet
  - override hydra/hydra_logging: plain

hydra:
  job:
    name: train
  run:
    dir: ${hydra.sweep.dir}/${hydra.sweep.subdir}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}
    subdir: ${sgai_job_name:}
  callbacks:
    plan:
      _target_: sgai.cli.plan.current_plan
