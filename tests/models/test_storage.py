import json

import pytest
import safetensors.torch
from helpers import blobs, build, same_weights

import sgai
from sgai._utils.errors import InputError
from sgai.models import storage


def test_a_saved_network_loads_whole(tmp_path):
    network = build(*blobs())
    storage.save(network, tmp_path, ["=a", "ü", "3"], (1, 3, 4))
    loaded = sgai.load(tmp_path)
    assert same_weights(loaded, network)
    assert (loaded.class_names, loaded.input_shape) == (["=a", "ü", "3"], (1, 3, 4))


def test_a_missing_damaged_or_newer_model_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="one finished job"):
        sgai.load(tmp_path)
    path = tmp_path / storage.FILE_NAME
    storage.save(build(*blobs()), tmp_path, "abc", (12,))
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="damaged"):
        sgai.load(tmp_path)
    safetensors.torch.save_file({}, path, {"sgai": json.dumps({"format_version": 99})})
    with pytest.raises(InputError, match="format 99: upgrade"):
        sgai.load(tmp_path)


@pytest.mark.parametrize(
    ("preprocessing", "version"),
    [
        ({"columns": [{"name": "a", "parts": ["value", "missing"]}]}, 1),
        ({"columns": [{"name": "a", "parts": ["value", "=01"]}]}, 4),
        ({"columns": [{"name": "a", "offsets": [1e9]}]}, 4),
        ({"offsets": [1e9]}, 4),
    ],
)
def test_a_file_that_an_older_release_would_misread_has_format_4(tmp_path, preprocessing, version):
    storage.save(build(*blobs()), tmp_path, "abc", (12,), preprocessing)
    with safetensors.safe_open(tmp_path / storage.FILE_NAME, "pt") as file:
        assert json.loads(file.metadata()["sgai"])["format_version"] == version
