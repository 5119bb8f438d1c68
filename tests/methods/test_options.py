"""Each option is declared once, and every interface follows that declaration."""

import inspect
import os
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, build, config_of

import sgai
from sgai._utils.checks import POSITIVE, Option, checked
from sgai._utils.errors import InputError
from sgai.cli.arguments import FILE
from sgai.experiments import keys
from sgai.experiments.job_name import job_name
from sgai.methods import options
from sgai.methods.options import NETWORK_OPTIONS
from sgai.methods.slab import Slab


@pytest.mark.parametrize("name", NETWORK_OPTIONS)
def test_every_interface_has_the_option_with_its_default_and_its_help(name):
    default, _, text = NETWORK_OPTIONS[name]
    assert config_of()[name] == sgai.SlabMLP().hparams[name] == default
    assert inspect.signature(sgai.SlabMLP).parameters[name].default == default
    assert text in " ".join(sgai.SlabMLP.__doc__.split())
    own = {"readout": "ridge"}.get(name, default)
    assert sgai.SlabClassifier().get_params()[{"seed": "random_state"}.get(name, name)] == own


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("tau", np.float32(0.5), 0.5),
        ("rho", 2, 2.0),
        ("rank", np.int64(3), 3),
        ("standardize", np.True_, True),
        ("standardize", 0, False),
        ("solver", np.str_("svd"), "svd"),
    ],
)
def test_a_value_becomes_a_built_in_type(name, given, expected):
    value = getattr(Slab(**{name: given}), name)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *(("tau", value) for value in (0, 1, "0.5", None, np.nan, [0.5])),
        *(("rho", value) for value in (True, np.inf, -1)),
        *(("rank", value) for value in (2.0, True, 0, "2")),
        ("seed", 2**32),
        ("standardize", "yes"),
        ("init", None),
        ("init", "a..b"),
    ],
)
def test_a_wrong_value_is_refused_with_what_is_allowed(name, given):
    with pytest.raises(InputError) as refusal:
        Slab(**{name: given})
    allowed = NETWORK_OPTIONS[name].rule.allowed
    assert str(refusal.value) == f"{name} must be {allowed}; got {given!r}"


def test_a_file_name_need_not_be_valid_unicode():
    name = os.fsdecode(b"caf\xe9.csv")
    assert checked("input", name, FILE) == Path(name)


@pytest.mark.parametrize("key", ["added", "trainer.added"])
def test_a_new_key_changes_a_jobs_name_only_away_from_its_default(monkeypatch, key):
    def name_with(value):
        config = config_of()
        (config["trainer"] if "." in key else config)["added"] = value
        return job_name(config)

    monkeypatch.setitem(keys.KEYS, key, Option(1.0, POSITIVE, "A later release's key"))
    assert name_with(1.0) == job_name(config_of()) != name_with(2.0)


def test_a_listed_initialiser_with_no_file_fails_and_does_not_become_another(monkeypatch):
    monkeypatch.setitem(options.INITIALIZERS, "kaiming", options.Initializer("not_written.f"))
    with pytest.raises(ModuleNotFoundError, match="not_written"):
        build(*blobs(), init="kaiming")


@pytest.mark.parametrize("package", ["sgai", "sgai.regions", "sgai.tropical"])
def test_every_public_name_documents_its_parameters(package):
    module = import_module(package)
    for name in module.__all__:
        public = getattr(module, name)
        parameters = inspect.signature(public).parameters
        assert not [p for p in parameters if not re.search(rf"\b{p}\b", public.__doc__)], name


@pytest.mark.parametrize("kind", [sgai.SlabClassifier, sgai.SubspaceClassifier])
def test_an_estimator_documents_its_fitted_attributes(kind):
    fitted = [name for name in vars(kind().fit(*blobs())) if name.endswith("_")]
    assert "ranks_" in fitted
    assert not [name for name in fitted if f"\n{name} : " not in kind.__doc__]
