# @package _global_
# For tables: it chooses its own gates, and needs no training.
protocol: zero_epoch
init: auto
readout: blend
