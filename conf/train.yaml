# hydra/help/train.yaml explains each key.
defaults:
  - _self_
  - data: digits
  - optimizer: adam
  - trainer: default
  - experiment: none
  - override hydra/help: train
  - override hydra/job_logging: quiet
  - override hydra/hydra_logging: plain

tau: 0.9
lam: 1.0
rho: null
beta: null
standardize: auto
init: sgai
readout: mean
components: 1
rank: null
patches: 0
refits: 0
solver: auto

data_dir: ${oc.env:SGAI_DATA_DIR,null}
cifar10_folder: null
cache_dir: ${oc.env:SGAI_CACHE_DIR,null}
cache_gb: 2
val_fraction: 0.1

protocol: full
epochs: 10
batch_size: 128
seed: 0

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
