# @package _global_
# One wide convolution from class geometry, and a ridge readout on up to 60,000 rows.
defaults:
  - override /model: wide_conv

protocol: zero_epoch
max_rows: 60000
refits: 4
