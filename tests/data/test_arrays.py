import numpy as np
import pytest
from helpers import blobs

from sgai._utils.errors import InputError
from sgai.data.arrays import read_arrays

X, Y = blobs()


def saved(tmp_path, *unnamed, **named):
    np.savez_compressed(tmp_path / "a.npz", *unnamed, **named)
    return tmp_path / "a.npz"


@pytest.mark.parametrize(
    "names", ["X_train y_train X_test y_test", "train_images train_labels test_images test_labels"]
)
@pytest.mark.parametrize(
    "spell",
    [np.array, np.float32, lambda y: np.eye(3)[y], lambda y: y[:, None], lambda y: y.astype("S")],
)
def test_an_npz_with_its_own_test_set(tmp_path, names, spell):
    arrays = X[:150], spell(Y[:150]), np.asfortranarray(X[150:]), spell(Y[150:])
    dataset = read_arrays(saved(tmp_path, **dict(zip(names.split(), arrays, strict=True))))
    assert dataset.class_names == ["0", "1", "2"]
    np.testing.assert_array_equal(dataset.test.features, X[150:].astype(np.float32))
    np.testing.assert_array_equal(dataset.train.labels, Y[:150])


@pytest.mark.parametrize("names", ["X y", "data target", "arr_0 arr_1"])
def test_an_npz_without_one_is_split(tmp_path, names):
    dataset = read_arrays(saved(tmp_path, **dict(zip(names.split(), (X, Y), strict=True))))
    held = np.array(dataset.held_out["position"]) - 1
    assert dataset.test.labels.bincount().tolist() == [12, 16, 10]
    np.testing.assert_array_equal(dataset.test.features, X[held].astype(np.float32))


def test_an_npy_stays_mapped(tmp_path):
    for name, array in {"X": X.astype(np.float32), "y": Y}.items():
        np.save(tmp_path / name, array)
    dataset = read_arrays(tmp_path / "X.npy", test_path=tmp_path)
    np.load(tmp_path / "X.npy", mmap_mode="r+")[0, 0] = 77
    assert dataset.train.features[0, 0] == 77


def test_bytes_in_the_shape_of_images_are_pixels(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(len(Y), 4, 5, 3), dtype=np.uint8)
    dataset = read_arrays(saved(tmp_path, x_train=images, y_train=Y, x_test=images, y_test=Y))
    assert (dataset.input_shape, dataset.preprocessing["kind"]) == ((3, 4, 5), "pixels")
    np.testing.assert_allclose(dataset.test.features[7], images[7].transpose(2, 0, 1).ravel() / 255)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a user's file was unpickled",)


FAULTS = {
    "holds Python objects": {"X": X, "y": np.array([Trap()] * len(Y))},
    "at index 3, feature 2, is NaN": {
        "X": np.where(X[3, 2] == X, np.inf, X),
        "y": Y,
    },
    "looks continuous": {"X": X, "y": X[:, 0]},
    r"has shape \(5,\), but": {"X": X, "y": Y[:5]},
    "must hold real numbers": {"X": X.astype(str), "y": Y},
    "found no labels": {"X": X},
    "name them X and y": {"a": X, "b": X, "c": Y},
    "class '3' is in y_test": {"X_train": X, "y_train": Y, "X_test": X, "y_test": Y + 1},
    r"rows of shape \(2,\)": {"X_train": X, "y_train": Y, "X_test": X[:, :2], "y_test": Y},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read_arrays(saved(tmp_path, **FAULTS[message]))


@pytest.mark.parametrize("name", ["a.npz", "X.npy"])
def test_a_file_that_is_cut_off_is_named(tmp_path, name):
    saved(tmp_path, X=X, y=Y), np.save(tmp_path / "X", X), np.save(tmp_path / "y", Y)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-300])
    with pytest.raises(InputError, match=f"{name} is not a readable"):
        read_arrays(tmp_path / name)


def test_a_huge_array_is_refused_by_its_header(tmp_path):
    with (tmp_path / "X.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 8)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="1,000,000,000 rows, and sgai takes at most"):
        read_arrays(tmp_path / "X.npy")


@pytest.mark.parametrize("label", ["coarse", "coarse_train"])
def test_named_labels_hold_for_both_splits(tmp_path, label):
    arrays = {"X_train": X, "y_train": Y, "coarse_train": Y % 2, "X_test": X[:9], "y_test": Y[:9]}
    dataset = read_arrays(saved(tmp_path, **arrays, coarse_test=Y[:9] % 2), label=label)
    np.testing.assert_array_equal(dataset.train.labels, Y % 2)
    np.testing.assert_array_equal(dataset.test.labels, Y[:9] % 2)
    with pytest.raises(InputError, match="found no labels for X_test"):
        read_arrays(saved(tmp_path, **arrays), label=label)
    with pytest.raises(InputError, match="no array 'fine'"):
        read_arrays(saved(tmp_path, **arrays), label="fine")
