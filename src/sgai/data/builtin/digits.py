"""The 8×8 digits that ship with scikit-learn (Alpaydin and Kaynak)."""

import torch

from sgai.data.dataset import Dataset, Rows
from sgai.data.split import TEST_FRACTION, hold_out
from sgai.models.storage import PIXELS

WHITE = 16


def read_digits() -> Dataset:
    from sklearn.datasets import load_digits  # takes a second to import

    digits = load_digits()
    rows = Rows.from_images(torch.tensor(digits.images), torch.tensor(digits.target), WHITE)
    # There is no official split. This one ignores `seed`, so that all jobs share a test set.
    train, test = hold_out(rows, TEST_FRACTION, seed=0)
    assert test is not None
    class_names = [str(name) for name in digits.target_names]
    return Dataset(train, test, class_names, (1, 8, 8), PIXELS | {"white": WHITE})
