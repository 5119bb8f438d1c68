# @package _global_
# S-GAI beside other starts of the same width, each over a grid of learning rates: 504 jobs.
width: 500
epochs: 5
scheduler: cosine
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: mnist,fashion_mnist,cifar10
      seed: 0,1,2
      protocol: frozen,full
      init: sgai,shuffled,pca,swim,lsuv,kaiming,xavier
      optimizer.lr: 0.001,0.003,0.01,0.03
