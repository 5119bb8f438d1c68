import pytest
import torch
from helpers import config_of

from sgai.experiments.job_data import load_data


def splits(*keys):
    return load_data(config_of(*keys)).splits


def test_shots_are_nested_seeded_and_the_same_for_every_method():
    five, twenty = splits("shots=5")["train"], splits("shots=20", "model=mlp")["train"]
    assert five.labels.bincount().tolist() == [5] * 10
    assert torch.isin(five.places, twenty.places).all()
    assert torch.equal(five.places, splits("shots=5", "init=pca")["train"].places)
    assert not torch.equal(five.places, splits("shots=5", "seed=1")["train"].places)


def test_that_share_of_the_training_labels_is_wrong_and_nothing_else_changes():
    clean, noisy = splits(), splits("label_noise=0.25")
    assert torch.equal(clean["train"].features, noisy["train"].features)
    is_wrong = clean["train"].labels != noisy["train"].labels
    assert is_wrong.sum() == round(0.25 * len(is_wrong))
    assert torch.equal(
        noisy["train"].labels, splits("label_noise=0.25", "init=pca")["train"].labels
    )
    both = splits("label_noise=0.25", "shots=5")
    assert all(both[name].digest == clean[name].digest for name in ("val", "test"))


@pytest.mark.parametrize("seed", range(3))
def test_no_class_loses_all_its_rows(seed):
    assert splits("shots=2", "label_noise=0.9", f"seed={seed}")["train"].labels.bincount().min() > 0


def test_cached_work_is_not_shared_between_other_rows_or_labels():
    lines = [], ["shots=5"], ["label_noise=0.1"], ["shots=5", "seed=1"]
    keys = {load_data(config_of("val_fraction=0", *line)).training_cache.key for line in lines}
    assert len(keys) == len(lines)


def test_noise_that_too_few_rows_rule_out_is_warned_of(caplog):
    splits("shots=2", "label_noise=0.4")
    assert "label_noise" not in caplog.text
    splits("shots=1", "label_noise=0.4")
    assert "changes only 0 of 10 labels" in caplog.text
