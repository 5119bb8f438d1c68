"""Heavy libraries load only where they are needed. `lint-imports` holds the packages' order."""

import doctest
import subprocess
import sys
from importlib import import_module

import pytest
from helpers import ROOT

SOURCE = ROOT / "src/sgai"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import sgai", "torch lightning hydra"),
        ("import sgai.train, sgai.predict, sgai.update, sgai.export", "torch lightning"),
        (
            "from sgai import SlabClassifier, SubspaceClassifier, fit_geometry, load; "
            "import sgai, torch; y = torch.arange(8) % 2; "
            "sgai.initialize(torch.nn.Linear(3, 2), [(torch.randn(8, 3), y)])",
            "lightning hydra",
        ),
        (
            "import sgai; from sgai.cli.fast_imports import import_job; import_job(False)",
            "transformers torchvision",
        ),
        ("import sgai.prediction.run", "lightning timm transformers"),
        ("import sgai.regions, sgai.tropical", "lightning hydra matplotlib"),
    ],
)
def test_an_import_leaves_heavy_libraries_alone(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    # -E leaves out the tests' sitecustomize, which hides some of these from torchmetrics.
    loaded = subprocess.check_output([sys.executable, "-E", "-c", script], text=True).split()
    assert "sgai" in loaded
    assert not set(unwanted.split()) & set(loaded)


def test_the_examples_in_docstrings_hold():
    paths = [path for path in SOURCE.rglob("*.py") if b">>>" in path.read_bytes()]
    assert paths
    for path in paths:
        name = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
        assert doctest.testmod(import_module(name)).failed == 0
