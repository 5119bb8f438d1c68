# @package _global_
# S-GAI beside other starts of the same width, each over a grid of learning rates: 252 jobs.
# The rates suit a frozen hidden layer. Give protocol=full lower ones, as docs/claims.md does.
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
      optimizer.lr: 0.03,0.1,0.3,1
