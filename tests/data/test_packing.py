"""However files are packed and arranged, they give what the plain ones give."""

import shutil
import zipfile

import numpy as np
import pytest
from helpers import image_tree
from tables import content, measurements

from sgai._utils.errors import InputError
from sgai.data.image_folder import read_folder
from sgai.data.tables.reading import read_table

FRAME = measurements(np.random.default_rng(0), 120, gap=1.5)
TRAIN, TEST = FRAME[:90], FRAME[90:]


def save(root, files):
    for name, frame in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        (frame.to_parquet if name.endswith(".parquet") else frame.to_csv)(path, index=False)
    return root


def packed(folder, kind):
    """With the folder itself inside, as a file manager packs it."""
    if not kind:
        return folder
    return folder.parent / shutil.make_archive(folder, kind, folder.parent, folder.name)


@pytest.fixture
def plain(tmp_path):
    root = save(tmp_path / "plain", {"a.csv": TRAIN, "b.csv": TEST})
    return {
        "split": content(read_table(root / "a.csv")),
        "tested": content(read_table(root / "a.csv", test_path=root / "b.csv")),
    }


@pytest.mark.parametrize("name", ["t.parq", "t.csv", "download"])
@pytest.mark.parametrize(("suffix", "writer"), [("parquet", "to_parquet"), ("xlsx", "to_excel")])
def test_a_binary_table_under_another_name(tmp_path, plain, suffix, writer, name):
    getattr(TRAIN, writer)(path := tmp_path / f"t.{suffix}", index=False)
    assert content(read_table(path.rename(tmp_path / name))) == plain["split"]


def test_a_csv_that_begins_like_parquet(tmp_path):
    save(tmp_path, {"t.csv": TRAIN.rename(columns={"length": "PAR1"})})
    assert read_table(tmp_path / "t.csv").feature_names[0] == "PAR1"


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar.gz"])
def test_a_compressed_table(tmp_path, plain, suffix):
    path = save(tmp_path, {f"t.csv.{suffix}": TRAIN}) / f"t.csv.{suffix}"
    assert content(read_table(path)) == plain["split"]
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=f"t.csv.{suffix} is not a readable"):
        read_table(path)


UNLABELLED, ANSWERS = TEST.drop(columns="grade"), TEST[["grade"]]
LAYOUTS = {
    "one table": ({"parts.csv": TRAIN}, "split"),
    "train and test": ({"train.csv": TRAIN, "test.csv": TEST, "test-old.csv": TRAIN}, "tested"),
    "longer names": ({"Parts_Training.csv.gz": TRAIN, "parts-test.parquet": TEST}, "tested"),
    "subfolders": ({"train/a.csv": TRAIN, "test/a.csv": TEST, "sample.csv": ANSWERS}, "tested"),
    "Kaggle": ({"train.csv": TRAIN, "test.csv": UNLABELLED, "submission.csv": ANSWERS}, "split"),
    "Kaggle, packed twice": ({"train.csv.zip": TRAIN, "test.csv.zip": UNLABELLED}, "split"),
    "hidden labels": ({"train.csv": TRAIN, "test.csv": TEST.assign(grade="?")}, "split"),
    "beside a job": ({"train.csv": TRAIN, "outputs/job/test_rows.csv": TEST}, "split"),
    "Dask": ({f"part.{i}.parquet": TRAIN[6 * i : 6 * i + 6] for i in range(15)}, "split"),
    "Spark": (
        {
            "train.parquet/part-00000-5e1f.snappy.parquet": TRAIN[:50],
            "train.parquet/part-00001-5e1f.snappy.parquet": TRAIN[:0],
            "train.parquet/part-00002-5e1f.snappy.parquet": TRAIN[50:],
            "test.parquet/part-00000-77a0.snappy.parquet": TEST,
        },
        "tested",
    ),
    "Hugging Face": (
        {
            "data/train-00000-of-00002.parquet": TRAIN[:50],
            "data/train-00001-of-00002.parquet": TRAIN[50:],
            "data/test-00000-of-00001.parquet": TEST,
        },
        "tested",
    ),
}


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_or_an_archive_of_tables(tmp_path, plain, layout, kind):
    files, expected = LAYOUTS[layout]
    root = save(tmp_path / "set", files | {"__MACOSX/._train.csv": ANSWERS, "README.txt": ANSWERS})
    assert content(read_table(packed(root, kind))) == plain[expected]


def test_a_column_that_only_the_folders_names_hold(tmp_path):
    frame = FRAME.replace({"high": "high/top"}).sort_values("grade")
    frame.to_parquet(tmp_path / "set", partition_cols=["grade"], index=False)
    expected = read_table(save(tmp_path, {"t.csv": frame}) / "t.csv")
    assert content(read_table(tmp_path / "set")) == content(expected)


def test_a_path_leads_into_an_archive(tmp_path, plain):
    path = packed(save(tmp_path / "set", {"a.csv": TRAIN, "more/b.csv": TEST}), "zip")
    with pytest.raises(InputError, match=r"holds 'set/a.csv', 'set/more/b.csv': .*set.zip/set/a"):
        read_table(path)
    assert content(read_table(path / "set/a.csv", test_path=path / "set/more")) == plain["tested"]
    with pytest.raises(InputError, match=r"c\.csv does not exist"):
        read_table(path / "c.csv")


def test_parts_with_other_columns_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"only one of .* has 'grade'"):
        read_table(save(tmp_path, {"part-0.parquet": TRAIN, "part-1.parquet": UNLABELLED}))


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
@pytest.mark.parametrize("splits", ["train test", "pets/train/train pets/test/test"])
def test_a_folder_or_an_archive_of_images(tmp_path, kind, splits):
    image_tree(tmp_path / "plain")
    image_tree(tmp_path / "set", counts=zip(splits.split(), (8, 3), strict=True))
    expected = read_folder(tmp_path / "plain").fingerprint
    assert read_folder(packed(tmp_path / "set", kind)).fingerprint == expected


@pytest.mark.parametrize("kind", [None, "zip"])
@pytest.mark.parametrize("place", ["test", "test1", "Test/test", "test/unknown"])
def test_test_images_without_classes_are_left_for_prediction(tmp_path, caplog, place, kind):
    pixels = image_tree(root := tmp_path / "set", counts=[("train", 10)])
    (root / place).mkdir(parents=True)
    shutil.copy(min(pixels), root / place)
    dataset = read_folder(path := packed(root, kind))
    assert content(dataset) == content(read_folder(root / "train"))
    (note,) = [note for note in caplog.messages if "is there for sgai.predict" in note]
    assert note.startswith(f"{path}/")


def test_an_archives_member_cannot_land_outside_it(tmp_path, monkeypatch):
    image_tree(tmp_path / "set")
    with zipfile.ZipFile(path := packed(tmp_path / "set", "zip"), "a") as archive:
        archive.writestr("../../escaped.png", b"")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert len(read_folder(path).train) == 16
    assert sorted(path.name for path in tmp_path.iterdir()) == ["set", "set.zip"]
