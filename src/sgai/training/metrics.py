"""An epoch's running loss and accuracy."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torchmetrics import Metric

# An update takes a tenth of a small step's time, so this many batches share one.
BATCHES_PER_UPDATE = 32


class LossAndAccuracy(Metric):
    """Both in one update that stays on the device. `add` each batch, and `finish` each epoch."""

    full_state_update = False
    loss_sum: Tensor
    n_correct: Tensor
    n_rows: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("loss_sum", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("n_correct", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("n_rows", torch.tensor(0), dist_reduce_fx="sum")
        self.pending: list[tuple[Tensor, Tensor]] = []

    def add(self, logits: Tensor, labels: Tensor) -> None:
        self.pending.append((logits.detach(), labels))
        if len(self.pending) == BATCHES_PER_UPDATE:
            self.flush()

    def finish(self) -> dict[str, Tensor]:
        self.flush()
        scores = self.compute()
        self.reset()
        return scores

    def flush(self) -> None:
        if self.pending:
            self.update(*map(torch.cat, zip(*self.pending, strict=True)))
            self.pending.clear()

    def update(self, logits: Tensor, labels: Tensor) -> None:
        # Not in place: a state reset under `validate`'s inference mode is read-only in `fit`.
        self.loss_sum = self.loss_sum + cross_entropy(logits.float(), labels, reduction="sum")
        self.n_correct = self.n_correct + (logits.argmax(1) == labels).sum()
        self.n_rows = self.n_rows + len(labels)

    def compute(self) -> dict[str, Tensor]:
        return {"loss": self.loss_sum / self.n_rows, "accuracy": self.n_correct / self.n_rows}
