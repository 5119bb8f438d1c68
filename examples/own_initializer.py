"""A study of your own initialiser, beside S-GAI and Xavier. Run it in this file's folder."""

import subprocess
import sys

import torch


def toward_rows(layer, inputs, labels, gain=2.0):
    """Points each unit at one training row, as seen from the mean."""
    mean = inputs.mean(0)
    offsets = inputs[torch.randint(len(inputs), [layer.out_features])] - mean
    layer.weight.copy_(gain * offsets / offsets.square().sum(1, keepdim=True))
    layer.bias.copy_(-layer.weight @ mean)


if __name__ == "__main__":
    mine = "own_initializer.toward_rows"
    sweep = f"train -m init=sgai,xavier,{mine} +init_args.gain=2,8 seed=0,1,2 width=40"
    sweep += " readout=ridge protocol=zero_epoch hydra.sweep.dir=study"
    for line in (sweep, f"report runs=study reference={mine}"):
        command, *keys = line.split()
        subprocess.run([sys.executable, "-m", f"sgai.{command}", *keys], check=True)
