"""A backbone comes from the cache with no network, and a change to it is noticed."""

import json
import shutil
import socket

import numpy as np
import pytest
from backbones import TOPICS, save_image_backbone, save_text_backbone, sentences
from helpers import job
from PIL import Image
from tables import save_csv

import sgai
from sgai._utils.cache import Cache
from sgai._utils.errors import InputError
from sgai._utils.memo import Memo
from sgai.data.backbones import Backbone
from sgai.data.embedder import Embedder
from sgai.experiments.job_data import remembered_dataset
from sgai.prediction.run import predict_file
from sgai.storage.migrations.tensors import earlier_fingerprint

FIRST, SECOND = "1" * 40, "2" * 40  # commits
LONG = " ".join(["card", "pin", "spy", "Never"] * 100)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones")
    return {"table": save_text_backbone(folder / "t"), "folder": save_image_backbone(folder / "p")}


@pytest.fixture
def connections(monkeypatch):
    """There is no network. It lists the attempts to reach one."""
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return attempts


@pytest.fixture
def add_to_cache(tmp_path, monkeypatch, connections):
    """Lays out a model as the hub's client does, and makes its commit the latest."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def add(folder, repository, commit):
        root = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        (root / "refs").mkdir(parents=True, exist_ok=True)
        (root / "refs/main").write_text(commit)
        return shutil.copytree(folder, root / "snapshots" / commit)

    return add


@pytest.mark.parametrize(
    ("kind", "name", "repository"),
    [
        ("table", "lab/texts", "lab/texts"),
        ("table", "texts", "sentence-transformers/texts"),
        ("folder", "lab/photos", "lab/photos"),
        ("folder", "test_resnet", "timm/test_resnet.r160_in1k"),
    ],
)
def test_a_cached_backbone_loads_offline_at_its_recorded_revision(
    originals, add_to_cache, connections, tmp_path, kind, name, repository
):
    first = add_to_cache(originals[kind], repository, FIRST)
    record = Embedder(kind, name).backbone.record
    assert record["revision"] == FIRST
    assert record["sha256"] == Embedder(kind, str(originals[kind])).backbone.sha256
    save = save_text_backbone if kind == "table" else save_image_backbone
    add_to_cache(save(tmp_path / "newer", seed=1), repository, SECOND)
    assert Embedder(kind, name).backbone.revision == SECOND
    assert Embedder(kind, name, expected=record).backbone.record == record
    assert not connections

    shutil.rmtree(first)
    with pytest.raises(InputError, match="are not those that this model was built on"):
        _ = Embedder(kind, name, expected=record).backbone


def test_an_uncached_backbone_is_refused_offline_without_retries(add_to_cache, connections):
    with pytest.raises(InputError, match="not in the cache, and cannot be downloaded"):
        _ = Embedder("table", "lab/texts").backbone
    assert len(connections) <= 2  # the client first fetches a list of its own


def edit(file, change):
    content = json.loads(file.read_text())
    file.write_text(json.dumps(change(content) if callable(change) else content | change))


def photo_setting(**values):
    return "folder", "config.json", lambda c: c | {"pretrained_cfg": c["pretrained_cfg"] | values}


CHANGES = {
    "max_seq_length": ("table", "sentence_bert_config.json", {"max_seq_length": 300}),
    "truncation_side": ("table", "tokenizer_config.json", {"truncation_side": "left"}),
    "tokenizer": ("table", "tokenizer_config.json", {"do_lower_case": False}),
    "pooling": ("table", "1_Pooling/config.json", {"pooling_mode": "weightedmean"}),
    "prompt": (
        "table",
        "config_sentence_transformers.json",
        {"prompts": {"query": "the "}, "default_prompt_name": "query"},
    ),
    "num_attention_heads": ("table", "config.json", {"num_attention_heads": 4}),
    "crop_pct": photo_setting(crop_pct=0.9),
    "interpolation": photo_setting(interpolation="nearest"),
}


@pytest.mark.parametrize("setting", CHANGES)
def test_a_changed_setting_is_refused_and_not_served_from_the_cache(originals, tmp_path, setting):
    kind, file, change = CHANGES[setting]
    folder, cache = shutil.copytree(originals[kind], tmp_path / "copy"), Cache(tmp_path, 10**8)
    Image.effect_mandelbrot((60, 40), (-2, -1, 1, 1), 50).save(tmp_path / "x.png")
    samples = [LONG + " stop" * 200] if kind == "table" else [tmp_path / "x.png"]
    before = (first := Embedder(kind, str(folder), cache)).embed_all(samples)
    edit(folder / file, change)
    after = (second := Embedder(kind, str(folder), cache)).embed_all(samples)
    np.testing.assert_array_equal(after, Embedder(kind, str(folder)).embed_all(samples))
    assert not np.array_equal(before, after)
    assert first.digests != second.digests
    with pytest.raises(InputError, match=f"preprocessing has changed .*{setting} is"):
        _ = Embedder(kind, str(folder), expected=first.backbone.record).backbone


def text_job(folder, backbone):
    if not (path := folder / "t.csv").exists():
        save_csv(path, [["query", "topic"], *sentences(TOPICS, 10)])
    keys = "data=table", f"data.path={path}", "data.text=query", f"backbone={backbone}"
    return job(folder / "job", *keys, "experiment=auto")


def test_a_finished_job_and_its_model_notice_a_shorter_limit(originals, tmp_path):
    folder = shutil.copytree(originals["table"], tmp_path / "copy")
    text_job(tmp_path, folder)
    edit(folder / "sentence_bert_config.json", {"max_seq_length": 64})
    with pytest.raises(InputError, match="max_seq_length is 64, not 512"):
        predict_file(tmp_path / "job", tmp_path / "t.csv", tmp_path / "out.csv")
    with pytest.raises(InputError, match="another state of its backbone"):
        text_job(tmp_path, folder)


def test_a_job_that_recorded_no_settings_is_found_and_predicts(originals, tmp_path, monkeypatch):
    folder, record = shutil.copytree(originals["table"], tmp_path / "copy"), Backbone.record.fget
    with monkeypatch.context() as patch:  # as the earlier releases wrote them
        old = ("name", "sha256", "length", "probe")
        patch.setattr(Backbone, "record", property(lambda b: {k: record(b)[k] for k in old}))
        patch.setattr(Embedder, "settings", ())
        result = text_job(tmp_path, folder)
    assert "settings" not in sgai.load(tmp_path / "job").preprocessing["backbone"]
    dataset = remembered_dataset(result["config"], Memo())
    result["data_fingerprint"] = earlier_fingerprint(dataset)
    (tmp_path / "job/result.json").write_text(json.dumps(result))
    assert text_job(tmp_path, folder) == result
    assert (
        predict_file(tmp_path / "job", tmp_path / "t.csv", tmp_path / "out.csv").columns.accuracy
        > 0.9
    )
    edit(folder / "1_Pooling/config.json", {"pooling_mode": "cls"})
    with pytest.raises(InputError, match="its preprocessing has changed"):
        text_job(tmp_path, folder)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(40_000, 1), (1, 40_000)])
def test_a_thin_strip_is_never_enlarged_whole(originals, tmp_path, monkeypatch, size, crop_mode):
    folder = shutil.copytree(originals["folder"], tmp_path / "copy")
    edit(folder / "config.json", photo_setting(crop_mode=crop_mode)[2])
    Image.new("RGB", size, "red").save(tmp_path / "strip.png")
    Image.new("RGB", (40, 40), "red").save(tmp_path / "square.png")
    areas, resize = [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image,
        "resize",
        lambda image, size, *a, **k: areas.append(np.prod(size)) or resize(image, size, *a, **k),
    )
    strip, square = Embedder("folder", str(folder)).embed_all(sorted(tmp_path.glob("*.png"))[::-1])
    assert max(areas) < 100 * 32**2
    if crop_mode != "border":
        np.testing.assert_allclose(strip, square, atol=1e-5)
