"""The data and the training loop that the benchmarks of `sgai.initialize` share."""

import math
from functools import cache

import torch
from measuring import read
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

Data = tuple[Tensor, Tensor]
BATCH_SIZE, VALIDATION_ROWS = 128, 5000


@cache
def splits(name: str, n_rows: int) -> dict[str, Data]:
    """Each channel is standardised, as is usual when training from a random start."""
    dataset = read(name)
    order = torch.randperm(len(dataset.train), generator=torch.Generator().manual_seed(1))
    rows = {
        "train": dataset.train.take(order[:n_rows]),
        "val": dataset.train.take(order[-VALIDATION_ROWS:]),
        "test": dataset.test,
    }
    images = {split: part.features.view(-1, *dataset.input_shape) for split, part in rows.items()}
    deviation, mean = torch.std_mean(images["train"], (0, 2, 3), keepdim=True)
    return {split: ((images[split] - mean) / deviation, rows[split].labels) for split in rows}


def train(model: nn.Module, data: Data, rate: float, epochs: int, seed: int, bf16: bool) -> None:
    torch.set_flush_denormal(True)  # Adam's moments for dead units would slow some starts
    (images, labels), generator = data, torch.Generator().manual_seed(seed)
    optimizer = torch.optim.Adam(model.train().parameters(), rate, fused=True)
    steps = epochs * math.ceil(len(labels) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels), generator=generator).split(BATCH_SIZE):
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                loss = cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()


@torch.no_grad()
def accuracy(model: nn.Module, data: Data, bf16: bool = False) -> float:
    images, labels = data
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        predicted = torch.cat([model.eval()(batch).argmax(1) for batch in images.split(64)])
    return 100 * int((predicted == labels).sum()) / len(labels)
