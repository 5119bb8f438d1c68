"""On tables and arrays. tests/experiments/test_backbones.py has photographs and texts."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import job, spheres
from safetensors.numpy import save_file
from scipy import sparse

import sgai
from sgai._utils.errors import InputError
from sgai.cli.arguments import TEXTS, parse
from sgai.prediction import update
from sgai.prediction.run import predict_file
from sgai.prediction.update import update_file
from sgai.storage.onnx_file import write_onnx

RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.normal(size=(4, 24))
(X, Y), (T, TRUTH) = (spheres(RANDOM, CENTRES, [size] * 4) for size in (60, 300))


def predictions(model, rows, folder, **keys):
    np.save(folder / "rows.npy", rows)
    predict_file(model, folder / "rows.npy", folder / "out.csv", **keys)
    return pd.read_csv(folder / "out.csv")


@pytest.fixture
def old(tmp_path):
    return sgai.save(sgai.EmbeddingClassifier().fit(X[Y < 3], Y[Y < 3]), tmp_path / "old")


@pytest.mark.parametrize("name", ["new.npz", "new.csv"])
def test_an_update_gives_what_partial_fit_does_and_leaves_the_old_file(old, tmp_path, name):
    np.savez(tmp_path / "new.npz", X=X[Y == 3], y=Y[Y == 3])
    np.savetxt(tmp_path / "new.csv", np.c_[X, Y][Y == 3], "%.9g", ",")
    before = old.read_bytes()
    lines = update_file(old, tmp_path / name, tmp_path / "new")
    assert (lines[:2], old.read_bytes()) == (["new classes: '3'", "added 60 rows"], before)
    model = sgai.EmbeddingClassifier().fit(X[Y < 3], Y[Y < 3]).partial_fit(X[Y == 3], Y[Y == 3])
    found = predictions(tmp_path / "new", T, tmp_path).iloc[:, 1:]
    np.testing.assert_allclose(found, model.predict_proba(T), atol=2e-3)


def test_a_removed_class_becomes_unknown(old, tmp_path):
    update_file(old, None, tmp_path / "new", remove=["1"])
    found = predictions(tmp_path / "new", T, tmp_path, reject=0.05)
    assert list(found) == ["prediction", "unknown", "p_0", "p_2"]
    is_kept = np.isin(TRUTH, [0, 2])
    assert (found.prediction == TRUTH)[is_kept].mean() > 0.98
    assert found.unknown[is_kept].mean() < 0.12 < 0.8 < found.unknown[TRUTH == 1].mean()


def test_of_two_updates_to_one_name_the_second_is_refused(old, tmp_path, monkeypatch):
    save, new = update.save, tmp_path / "new.safetensors"

    def save_after_the_other(*arguments, **keys):
        monkeypatch.undo()
        update_file(old, None, new, ["2"])
        save(*arguments, **keys)

    monkeypatch.setattr(update, "save", save_after_the_other)
    with pytest.raises(InputError, match="another process has just written"):
        update_file(old, None, new, ["1"])
    assert sgai.load(new).class_names == ["0", "1"]


def test_no_write_replaces_a_file_that_is_not_its_own_kind(tmp_path):
    slab = sgai.SlabClassifier(rank=1).fit(X, Y)
    model = sgai.load(sgai.save(slab, named := tmp_path / "saved.onnx"))
    save_file({"weight": X}, tmp_path / "model.safetensors", {"format": "pt"})
    onnx.save(onnx.ModelProto(producer_name="pytorch"), tmp_path / "model.onnx")
    (tmp_path / "link.onnx").symlink_to(named)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="is not an sgai model"):
        sgai.save(slab, tmp_path)
    for name in "model.onnx", "saved.onnx", "link.onnx":
        with pytest.raises(InputError, match="sgai did not export it"):
            write_onnx(model, tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    for _ in range(2):  # an empty file, and then its own
        for name in "own.safetensors", "own.onnx":
            (tmp_path / name).touch()
        write_onnx(sgai.load(sgai.save(slab, tmp_path / "own.safetensors")), tmp_path / "own.onnx")


def test_names_of_classes_stay_as_they_are_typed():
    assert parse("[no,007,1.50,'a, b',é]", TEXTS) == ["no", "007", "1.50", "a, b", "é"]


def test_an_update_that_cannot_be_done_says_why_and_writes_nothing(old, tmp_path):
    np.save(tmp_path / "bare.npy", X)
    slab, new = sgai.save(sgai.SlabClassifier().fit(X, Y), tmp_path / "slab"), tmp_path / "new"
    for arguments, message in [
        ((slab, None, new, ["0"]), "cannot be updated"),
        ((old, None, new), "give input="),
        ((old, None, old.parent, ["0"]), "never overwrites a model"),
        ((old, None, new, ["7"]), "no class '7'"),
        ((old, None, new, ["0", "1"]), "1 would be left"),
        ((old, None, new, ["0", "1", "2"]), "0 would be left"),
        ((old, tmp_path / "bare.npy", new), "has no labels"),
    ]:
        with pytest.raises(InputError, match=message):
            update_file(*arguments)
    assert not new.exists()


@pytest.mark.parametrize("maker", ["experiment=auto", "model=embedding", "AutoClassifier"])
def test_reject_flags_its_share_of_a_tables_rows_and_all_that_are_far_out(tmp_path, maker):
    scales = np.array([1e4, 1, 1e-3, 1])
    frame = pd.DataFrame(T[:, :4] * scales + 50, columns=list("abcd")).assign(label=TRUTH)
    train, test = frame[:600], frame[600:]
    if maker == "AutoClassifier":
        sgai.save(sgai.AutoClassifier().fit(train[list("abcd")], train.label), tmp_path / "model")
    else:
        train.to_csv(tmp_path / "train.csv", index=False)
        job(tmp_path / "model", maker, "data=table", f"data.path={tmp_path}/train.csv")
    pd.concat([test, test.assign(c=test.c + 0.03)]).to_csv(tmp_path / "new.csv", index=False)
    tally = predict_file(tmp_path / "model", tmp_path / "new.csv", tmp_path / "out.csv", reject=0.1)
    unknown = pd.read_csv(tmp_path / "out.csv").unknown
    assert 0.05 < unknown[:600].mean() < 0.15
    assert unknown[600:].all()
    assert tally.n_unknown == unknown.sum()


def test_reject_works_on_a_table_too_wide_for_its_covariance(tmp_path):
    wide = sparse.random_array((500, 3000), density=0.02, rng=0).tocsr()
    model = sgai.save(sgai.AutoClassifier().fit(wide[:100], np.arange(100) % 2), tmp_path / "m")
    rows = wide[100:].toarray()
    rows[200:, 2999] = 1000
    unknown = predictions(model, rows, tmp_path, reject=0.1).unknown
    assert unknown[:200].mean() < 0.25
    assert unknown[200:].all()


def test_reject_says_what_a_model_lacks(tmp_path, old):
    slab = sgai.save(sgai.SlabClassifier().fit(X, Y), tmp_path / "slab")
    single = sgai.save(sgai.EmbeddingClassifier().fit(CENTRES, range(4)), tmp_path / "single")
    for model, message in (slab, "needs a model from experiment=auto"), (single, "had one row"):
        with pytest.raises(InputError, match=message):
            predictions(model, T, tmp_path, reject=0.05)
    with pytest.warns(UserWarning, match="too few rows to set reject=0.001"):
        predictions(old, T, tmp_path, reject=0.001)


def test_onnx_gives_the_heads_probabilities(old, tmp_path):
    write_onnx(sgai.load(old), tmp_path / "head.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "head.onnx")
    (found,) = session.run(["probabilities"], {"features": T.astype("f4")})
    np.testing.assert_allclose(found, predictions(old, T, tmp_path).iloc[:, 1:], atol=1e-4)


def test_an_update_makes_no_class_of_a_placeholder_or_of_another_spelling(tmp_path):
    file = sgai.save(sgai.EmbeddingClassifier().fit(X[Y < 3], Y[Y < 3]), tmp_path / "old")
    rows = X[Y == 3]
    np.savez(tmp_path / "a.npz", X=rows, y=np.resize(["oak", "OAK", "oak", "-1"], len(rows)))
    with pytest.warns(UserWarning, match="'-1' stands for no label"):
        update_file(file, tmp_path / "a.npz", tmp_path / "new")
    assert sgai.load(tmp_path / "new").class_names == ["0", "1", "2", "oak"]
