"""`data=custom`: a user's LightningDataModule in a job."""

import numpy as np
import pytest
import pytorch_lightning
import torch
from helpers import blobs, config_of, job, loader, same_weights
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset, random_split

import sgai
from sgai._utils.errors import InputError
from sgai.experiments.history import History
from sgai.experiments.job_data import load_data
from sgai.experiments.job_name import job_name

X, Y = blobs(sizes=(100, 100, 100))
PARTS = {"train": slice(200), "val": slice(200, 260), "test": slice(260, None)}


def keys(target, **arguments):
    given = [f"+data.{key}={value}" for key, value in arguments.items()]
    return ["data=custom", f"data._target_={__name__}.{target}", *given]


def splits_of(target, *overrides, **arguments):
    return load_data(config_of(*keys(target, **arguments), *overrides)).splits


def indices(rows):
    """Where these rows lie in X."""
    distances = torch.cdist(rows.features.double(), torch.tensor(X)).min(1)
    assert distances.values.max() < 1e-4
    assert rows.labels.tolist() == Y[distances.indices].tolist()
    return sorted(distances.indices.tolist())


def with_loaders(splits, base=LightningDataModule, labels=Y):
    datamodule = base()
    for split in splits:
        part = PARTS[split]
        rows = loader(X[part], labels[part], shuffle=True, drop_last=True)
        setattr(datamodule, f"{split}_dataloader", lambda rows=rows: rows)
    return datamodule


def from_the_other_package():
    return with_loaders(["train"], pytorch_lightning.LightningDataModule)


@pytest.mark.parametrize(
    ("splits", "sizes"),
    [
        ("train,val,test", (200, 60, 40)),
        ("train,val", (200, 30, 30)),
        ("train,test", (180, 20, 40)),
        ("train", (144, 16, 40)),
    ],
)
def test_the_users_splits_are_kept_and_missing_ones_are_held_out(splits, sizes):
    found = splits_of("with_loaders", splits=f"[{splits}]")
    assert [len(found[split]) for split in PARTS] == pytest.approx(sizes, abs=2)
    given = [i for split in splits.split(",") for i in range(300)[PARTS[split]]]
    assert sorted(i for rows in found.values() for i in indices(rows)) == given
    assert max(indices(found["train"])) < 200
    if "test" in splits:
        assert indices(found["test"]) == list(range(260, 300))


def test_a_datamodule_of_pytorch_lightning_works_too():
    assert len(splits_of("from_the_other_package")) == 3


class AsInTheTutorials(LightningDataModule):
    """It downloads, splits with no seed, makes each set for its own stage, and uses its Trainer."""

    def __init__(self, path, name, transform):
        super().__init__()
        self.file, self.transform = f"{path}/{name}.npy", transform

    def prepare_data(self):
        np.save(self.file, X.reshape(-1, 3, 4))

    def setup(self, stage):
        rows = TensorDataset(torch.tensor(np.load(self.file)), torch.tensor(5 + 5 * Y))
        self.batch_size = 32 // self.trainer.world_size
        if stage == "fit":
            self.train, self.val = random_split(TensorDataset(*rows[:260]), [200, 60])
        if stage == "test":
            self.tests = [TensorDataset(*rows[260:280]), TensorDataset(*rows[280:])]

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return self.transform(batch[0]), batch[1]

    def train_dataloader(self):
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, self.batch_size)

    def test_dataloader(self):
        return [DataLoader(rows, self.batch_size) for rows in self.tests]


def test_a_job_runs_every_hook_and_knows_its_data_again(tmp_path):
    transform = "{_target_:torch.nn.Tanh}"
    given = keys("AsInTheTutorials", path=tmp_path, name="rows", transform=transform)
    given += ["readout=ridge", "epochs=1", f"data_dir={tmp_path}"]
    result, network = job(tmp_path / "job", *given), sgai.load(tmp_path / "job")
    assert (network.class_names, network.input_shape) == (["5", "10", "15"], (3, 4))
    predicted = network(torch.tensor(X[260:]).float().tanh()).argmax(1).numpy()
    assert result["test_accuracy"] == (predicted == Y[260:]).mean() > 0.9
    assert job_name(result["config"]).startswith("AsInTheTutorials-sgai-ridge-")
    torch.manual_seed(1)
    assert job(tmp_path / "job", *given) == result


class Augmented(LightningDataModule):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        noise = 0.1 * torch.randn_like(batch[0]) if self.trainer.training else 0
        return batch[0] + noise, batch[1]

    def train_dataloader(self):
        return loader(X[:200], Y[:200], shuffle=True)

    def test_dataloader(self):
        return loader(X[260:], Y[260:])


def test_each_epoch_is_augmented_anew_unless_rows_are_held_out(caplog):
    def epoch_sums(*overrides):
        batches = load_data(config_of(*keys("Augmented"), *overrides)).train_dataloader()
        sums = []
        for epoch in (0, 1, 0):
            batches.set_epoch(epoch)
            sums.append(round(sum(float(batch.features.double().sum()) for batch in batches), 6))
        return sums

    first, second, first_again = epoch_sums("val_fraction=0")
    assert first == first_again != second
    assert "varies between passes" not in caplog.text
    assert len(set(epoch_sums())) == 1
    assert "varies between passes" in caplog.text
    assert indices(splits_of("Augmented")["test"]) == list(range(260, 300))


@pytest.mark.parametrize("protocol", ["full", "frozen"])
def test_an_augmented_job_resumes_exactly(tmp_path, monkeypatch, protocol):
    given = [*keys("Augmented"), "val_fraction=0", "epochs=3", f"protocol={protocol}"]
    job(tmp_path / "whole", *given)
    save = History.save

    def save_and_stop(self, trainer):
        save(self, trainer)
        assert len(self.epochs) != 2, "stop"

    with monkeypatch.context() as patch:
        patch.setattr(History, "save", save_and_stop)
        with pytest.raises(AssertionError, match="stop"):
            job(tmp_path / "cut", *given)
    job(tmp_path / "cut", *given)
    assert same_weights(sgai.load(tmp_path / "cut"), sgai.load(tmp_path / "whole"))


def with_batches(kind):
    datamodule, features, labels = LightningDataModule(), torch.tensor(X), torch.tensor(Y)
    datamodule.train_dataloader = lambda: {
        "dictionaries": [{"x": features, "y": labels}],
        "fractions": [(features, labels / 2)],
        "ragged": [(features, labels), (features[:, :5], labels)],
        "gaps": [(features * np.nan, labels)],
        "nothing": None,
    }[kind]
    return datamodule


def with_a_mistake():
    return {}["size"]


def with_a_new_test_class():
    return with_loaders(["train", "test"], labels=np.r_[Y[:-1], 7])


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        ("blobs", {}, "must make a LightningDataModule; got tuple"),
        ("LightningDataModule", {}, r"has no train_dataloader\(\)"),
        ("AsInTheTutorials", {"size": 1}, "Tutorials failed: TypeError: .*size"),
        ("with_batches", {"kind": "dictionaries"}, r"must be \(features, labels\) pairs"),
        ("with_batches", {"kind": "fractions"}, "integer class numbers"),
        ("with_batches", {"kind": "ragged"}, "must have one shape"),
        ("with_batches", {"kind": "gaps"}, r"train_dataloader\(\): the features hold NaN"),
        ("with_batches", {"kind": "-inf"}, "data.kind cannot be -inf"),
        ("with_a_mistake", {}, r"failed: KeyError: 'size' \(test_custom.py, line \d+\)"),
        ("with_batches", {"kind": "nothing"}, "gave no loader"),
        ("with_a_new_test_class", {}, r"class '7' is in test_dataloader\(\) but not"),
    ],
)
def test_a_datamodule_that_cannot_serve_is_refused(target, arguments, message):
    with pytest.raises(InputError, match=message):
        splits_of(target, **arguments)
