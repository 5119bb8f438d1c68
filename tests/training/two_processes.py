"""Run by test_module.py. The ranks' data differs, so that each would build its own width."""

import os

import torch
from helpers import blobs, loader, quiet_trainer

import sgai

rank = int(os.environ.get("LOCAL_RANK", 0))
model = sgai.SlabMLP()
quiet_trainer(devices=2, strategy="ddp").fit(model, loader(*blobs(decay=0.5 + 0.4 * rank)))
torch.save(model.export().state_dict(), f"{rank}.pt")
