import json

import pytest
import safetensors.torch
from helpers import blobs, build, same_weights

import sgai
from sgai._utils.errors import InputError
from sgai.storage import model_file


def test_a_saved_network_loads_whole(tmp_path):
    network = build(*blobs())
    model_file.save(network, tmp_path, ["=a", "ü", "3"], (1, 3, 4))
    loaded = sgai.load(tmp_path)
    assert same_weights(loaded, network)
    assert (loaded.class_names, loaded.input_shape) == (["=a", "ü", "3"], (1, 3, 4))


def test_a_missing_damaged_or_newer_model_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="one finished job"):
        sgai.load(tmp_path)
    path = tmp_path / model_file.FILE_NAME
    model_file.save(build(*blobs()), tmp_path, "abc", (12,))
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="damaged"):
        sgai.load(tmp_path)
    safetensors.torch.save_file({}, path, {"sgai": json.dumps({"format_version": 99})})
    with pytest.raises(InputError, match="format 99: upgrade"):
        sgai.load(tmp_path)


def test_every_model_is_written_in_todays_format(tmp_path):
    model_file.save(build(*blobs()), tmp_path, "abc", (12,))
    with safetensors.safe_open(tmp_path / model_file.FILE_NAME, "pt") as file:
        description = json.loads(file.metadata()["sgai"])
    assert (description["format_version"], description["model"]) == (4, {"name": "slab"})
