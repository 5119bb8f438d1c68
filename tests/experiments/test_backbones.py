"""Photographs and texts, from a job to its report, predictions and updates."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from backbones import STRANGERS, TOPICS, save_image_backbone, save_text_backbone, sentences
from helpers import config_of, image_tree, job
from PIL import ExifTags, Image
from playwright.sync_api import sync_playwright
from tables import save_csv

import sgai
from sgai._utils.cache import Cache
from sgai._utils.errors import InputError
from sgai.data.backbones import PROBE, TextBackbone
from sgai.data.embedder import Embedder, cut
from sgai.experiments.diagnostics_file import read_diagnostics
from sgai.experiments.job_name import job_name
from sgai.prediction.inputs import BackboneSource
from sgai.prediction.run import predict_file
from sgai.prediction.update import update_file
from sgai.reporting.study import read_study
from sgai.reporting.tables import best_table
from sgai.reporting.write import write_report

OLD, NEW = list(TOPICS)[1:], "cards"
HOSTILE = '<img src=x onerror=alert(1)> spy, "agent"; secret martini spy'


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return save_text_backbone(tmp_path_factory.mktemp("backbones") / "texts")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save_image_backbone(tmp_path_factory.mktemp("backbones") / "photos")


def text_job(folder, backbone, path, *overrides):
    keys = "data=table", f"data.path={path}", "data.text=query", f"backbone={backbone}"
    return job(folder, *keys, *(overrides or ["experiment=auto"]))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, texts):
    """A job on three topics, with one wrong label in each split."""
    folder, wrong = tmp_path_factory.mktemp("job"), [HOSTILE, OLD[2]]
    other = ["never stop nope wrong never the my", OLD[1]]
    save_csv(folder / "train.csv", [["query", "topic"], wrong, *sentences(OLD, 40)])
    save_csv(folder / "test.csv", [["query", "topic"], *sentences(OLD, 20, seed=1), other])
    text_job(folder / "model", texts, folder)
    return folder


def predicted(model, path, **keys):
    predict_file(model, path, path.with_name("out.csv"), **keys)
    return pd.read_csv(path.with_name("out.csv"), dtype={"prediction": str})


def test_texts_are_embedded_as_sentence_transformers_does(texts):
    from sentence_transformers import SentenceTransformer

    samples = [text for text, _ in sentences(TOPICS, 10)] + ["", "card " * 1000]
    expected = SentenceTransformer(str(texts), device="cpu").encode(samples)
    np.testing.assert_allclose(
        Embedder("table", str(texts)).embed_all(samples), expected, atol=1e-5
    )


def test_photographs_are_embedded_as_timm_does_however_they_are_stored(photos, tmp_path):
    import timm

    grey = np.random.default_rng(0).integers(256, size=(40, 60), dtype=np.uint8)
    image, exif = Image.fromarray(grey).convert("RGB"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "plain.png")
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    image.convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(grey).save(tmp_path / "grey.gif")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    model = timm.create_model(f"local-dir:{photos}", pretrained=True, num_classes=0).eval()
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)
    found = Embedder("folder", str(photos)).embed_all(sorted(tmp_path.iterdir()))
    np.testing.assert_allclose(found, model(pixels[None]).detach().expand(5, -1), atol=1e-4)


def test_an_interrupted_run_keeps_its_blocks_and_a_new_text_costs_few(texts, tmp_path, monkeypatch):
    samples, embedded, embed = [f"card {i}" for i in range(400)], [], TextBackbone.embed

    def counted(self, block):
        if block == [PROBE]:
            return embed(self, block)
        if len(embedded) > limit:
            raise KeyboardInterrupt
        embedded.extend(block)
        return embed(self, block)

    monkeypatch.setattr(TextBackbone, "embed", counted)
    monkeypatch.setattr(TextBackbone, "block_size", 16)
    limit, options = 200, ("table", str(texts), Cache(tmp_path, 10**8))
    with pytest.raises(KeyboardInterrupt):
        Embedder(*options).embed_all(samples)
    limit = 1000
    Embedder(*options).embed_all(samples)
    assert embedded == samples
    Embedder(*options).embed_all(["pin", *samples])
    assert 400 < len(embedded) < 470


def test_blocks_are_bounded_even_if_all_samples_are_equal():
    for key in (bytes(16), b"\1" * 16):
        assert {len(block) for block in cut([key] * 640, 16)} in ({4}, {64})


def test_prediction_gives_the_jobs_accuracy(trained):
    result = json.loads((trained / "model/result.json").read_text())
    tally = predict_file(trained / "model", trained / "test.csv", trained / "out.csv")
    assert tally.columns.accuracy == result["test_accuracy"] == 60 / 61
    assert sgai.load(trained / "model").architecture == {"name": "embedding"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", 'spy, agent; secret\r\n"never" stop, nope wrong\r\n'),
        ("headed.txt", 'Query\nspy, agent; secret\n"never" stop, nope wrong'),
        ("quoted.csv", 'query\n"spy, agent; secret"\n"""never"" stop, nope wrong"\n'),
        ("typed.csv", '\ufeffquery\nspy, agent; secret\n"""never"" stop, nope wrong"\n'),
        ("table.txt", 'id\tquery\n1\tspy, agent; secret\n2\t"""never"" stop, nope wrong"\n'),
    ],
)
def test_a_list_of_texts_is_read_as_people_save_it(trained, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    found = predicted(trained / "model", tmp_path / name, keep=["query"])
    assert found.iloc[:, 0].tolist() == ["spy, agent; secret", '"never" stop, nope wrong']
    assert found.prediction.tolist() == ["007", "no"]


def test_a_first_text_is_not_taken_for_a_header(trained, texts, tmp_path):
    (tmp_path / "list.txt").write_text("Query, spy agent\nnever, stop\n")
    assert len(predicted(trained / "model", tmp_path / "list.txt")) == 2
    keys = "data.text=1", "data.header=0", "experiment=auto"
    text_job(tmp_path / "model", texts, save_csv(tmp_path / "t.csv", sentences(OLD, 9)), *keys)
    assert (
        len(predicted(tmp_path / "model", save_csv(tmp_path / "new.csv", [["spy"], ["add"]]))) == 2
    )


def test_a_report_compares_backbones_on_one_data_set(trained, texts, tmp_path):
    for name, backbone in ("a", texts), ("b", save_text_backbone(tmp_path / "other", seed=1)):
        text_job(tmp_path / name, backbone, trained, "model=embedding")
    (row,) = best_table(read_study(tmp_path)).rows
    assert row[1].startswith("backbone=")


def test_a_new_topic_is_unknown_until_an_update_adds_it(trained, tmp_path):
    save_csv(tmp_path / "few.csv", [["query", "topic"], *sentences([NEW], 8)])
    rows = [*sentences([NEW], 20, seed=1), [" ".join(STRANGERS), NEW]]
    test = save_csv(tmp_path / "test.csv", [["query", "topic"], *rows])
    assert predicted(trained / "model", test, reject=0.05).unknown.all()
    update_file(trained / "model", tmp_path / "few.csv", tmp_path / "new", remove=["no"])
    found = predicted(tmp_path / "new", test, reject=0.05)
    assert (found.prediction[:20] == NEW).all()
    assert found.unknown[:20].mean() < 0.5 < found.unknown[20]
    assert sgai.load(tmp_path / "new").class_names == [*OLD[1:], NEW]


@pytest.mark.program("chromium")
def test_the_report_shows_the_wrong_labels_as_text(trained):
    write_report(trained / "model")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((trained / "model/report.html").as_uri())
        cells = page.locator("#suspects tbody tr:first-child td").all_text_contents()
        assert (cells[0], cells[1], cells[3]) == (f"{HOSTILE}train.csv, row 2", OLD[2], "007")
        cells = page.locator("#confident td").all_text_contents()
        assert (cells[0][-16:], cells[1], cells[3]) == ("test.csv, row 62", "007", "no")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_other_columns_join_the_text(texts, tmp_path, suffix):
    """The class needs both the topic and the amount."""
    frame = pd.DataFrame(sentences(OLD[:2], 150), columns=["query", "topic"])
    frame["amount"] = np.random.default_rng(0).choice([10, 900], 300) + np.arange(300) % 7
    frame["label"] = frame.pop("topic") + (frame.amount > 100).astype(str)
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"t.{suffix}", index=False)
    assert text_job(tmp_path / "both", texts, path)["test_accuracy"] > 0.95
    assert predict_file(tmp_path / "both", path, tmp_path / "out.csv").columns.accuracy > 0.95
    columns = read_diagnostics(tmp_path / "both")["importance"]["columns"]
    assert {column["name"] for column in columns} == {"query", "amount"}
    alone = text_job(tmp_path / "alone", texts, path, "experiment=auto", "data.ignore=amount")
    assert alone["test_accuracy"] < 0.7


def test_any_model_can_stand_on_a_backbone(trained, texts, tmp_path):
    result = text_job(tmp_path, texts, trained, "model=mlp", "epochs=1")
    tally = predict_file(tmp_path, trained / "test.csv", tmp_path / "out.csv")
    assert tally.columns.accuracy == result["test_accuracy"] > 0.9
    assert read_diagnostics(tmp_path)["suspect_labels"][0]["text"] == HOSTILE


def test_a_finished_job_is_found_although_embeddings_differ_in_their_last_digits(
    trained, texts, monkeypatch, caplog
):
    embed = TextBackbone.embed
    monkeypatch.setattr(TextBackbone, "embed", lambda *arguments: embed(*arguments) + 1e-6)
    text_job(trained / "model", texts, trained, "experiment=auto", "cache_gb=0")
    assert "already finished" in caplog.text


def test_photographs_in_an_archive_go_from_a_job_to_an_update(photos, tmp_path):
    image_tree(tmp_path / "all", ("cat", "dog", "owl"), counts=(("train", 10), ("test", 4)))
    (tmp_path / "new/owl").mkdir(parents=True)
    (tmp_path / "all/train/owl").rename(tmp_path / "new/owl/monday")
    (tmp_path / "all/test/owl").rename(tmp_path / "owls")
    (tmp_path / "all/train/dog/0.png").rename(tmp_path / "all/train/cat/stray.png")
    archive = shutil.make_archive(tmp_path / "pets", "zip", tmp_path / "all")
    keys = "data=folder", f"data.path={archive}", f"backbone={photos}", "experiment=auto"
    result = job(tmp_path / "model", *keys)
    tally = predict_file(tmp_path / "model", tmp_path / "all/test", tmp_path / "out.csv")
    assert tally.columns.accuracy == result["test_accuracy"] == 1
    suspect = read_diagnostics(tmp_path / "model")["suspect_labels"][0]
    assert suspect["place"] == "train/cat/stray.png"
    write_report(tmp_path / "model")
    assert suspect["thumbnail"] in (tmp_path / "model/report.html").read_text()
    update_file(tmp_path / "model", tmp_path / "new", tmp_path / "more")
    assert set(predicted(tmp_path / "more", tmp_path / "owls").prediction) == {"owl"}


def test_a_backbone_that_has_moved_or_changed_is_noticed(trained, texts, tmp_path):
    def predict_with(name):
        return predicted(
            trained / "model", trained / "test.csv", backbone=BackboneSource(str(name))
        )

    moved = shutil.copytree(texts, tmp_path / "moved")
    assert predict_with(moved).equals(predict_with(texts))
    pooling = json.loads((file := moved / "1_Pooling/config.json").read_text())
    file.write_text(json.dumps(pooling | {"pooling_mode": "cls"}))
    for name, message in [
        (moved, "its preprocessing has changed"),
        (save_text_backbone(tmp_path / "other", seed=1), "are not those that this model"),
        (tmp_path / "gone", "is not a folder"),
        (trained, "cannot load the backbone"),
    ]:
        with pytest.raises(InputError, match=message):
            predict_with(name)


def test_code_in_a_backbones_folder_is_never_run(texts, tmp_path):
    folder = shutil.copytree(texts, tmp_path / "custom")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...")
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([modules[0] | {"type": "own.Own"}]))
    with pytest.raises(InputError, match="code of its own"):
        Embedder("table", str(folder)).embed_all(["card"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "library"), [("folder", "timm"), ("table", "sentence_transformers")]
)
def test_without_the_extra_one_line_says_what_to_install(monkeypatch, kind, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r"^backbone= needs .*pip install .*timm"):
        Embedder(kind, "any/name").embed_all([])


def test_loading_a_backbone_leaves_the_random_generator_alone(photos):
    state = torch.get_rng_state()
    assert Embedder("folder", str(photos)).backbone.record["length"] == 96
    assert torch.equal(state, torch.get_rng_state())


def test_auto_and_the_heads_own_name_are_one_job():
    keys = "data=folder", "data.path=pets", "backbone=timm/resnet18.a1_in1k"
    name = job_name(config_of(*keys, "experiment=auto"))
    assert name == job_name(config_of(*keys, "model=embedding", "val_fraction=0"))
    assert name.startswith("pets-resnet18.a1_in1k-embedding-seed0-")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("backbone=a/b", "backbone needs data=folder"),
        ("backbone=a/b data=table data.path=t", "data.text=COLUMN"),
        ("data=table data.path=t data.text=q", "data.text needs experiment=auto, or a backbone"),
        ("backbone=a/b data=folder data.path=t data.size=8", "data.size has no effect"),
        ("backbone=a/b data=folder data.path=t augment=flip", "augment has no effect"),
        ("model=embedding tau=0.5", "tau has no effect"),
        ("model=embedding protocol=full", "never trained"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        config_of(*keys.split())
