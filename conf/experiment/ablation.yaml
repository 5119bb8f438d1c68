# @package _global_
# What each of the method's four numbers does before any training: 144 jobs.
protocol: zero_epoch
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: mnist
      tau: 0.8,0.85,0.9,0.95
      lam: 0,0.1,1,10
      rho: 1,2,3
      beta: 1,2,4
