# @package _global_
# For tables: it chooses its own gates, and needs no training.
# With a backbone, the job takes model=embedding in place of this init and readout.
protocol: zero_epoch
init: auto
readout: blend
val_fraction: 0.0  # it holds out rows by itself, and then fits them too
