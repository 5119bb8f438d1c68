# @package _global_
# The paper's comparison: 162 jobs. A key on the command line replaces its line here.
parametrization: plain
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      # Slowest to change first, so that neighbouring jobs share their data and their split.
      data: mnist,fashion_mnist,cifar10
      seed: 0,1,2
      tau: 0.8,0.9,0.95
      protocol: zero_epoch,frozen,full
      init: sgai,xavier
