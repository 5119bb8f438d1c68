# @package _global_
# S-GAI beside other starts of the same width, each over a grid of learning rates: 189 jobs.
width: 500
protocol: frozen
epochs: 5
batch_size: 256
scheduler: cosine
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: mnist,fashion_mnist,cifar10
      seed: 0,1,2
      init: sgai,shuffled,pca,swim,lsuv,kaiming,xavier
      optimizer.lr: 0.0003,0.001,0.003
