"""Every method goes from a TrainingSet to a Fitted, whose network a model file gives back."""

import ast

import pytest
import torch
from helpers import ROOT, blobs, config_of

import sgai
from sgai.core.source import as_source
from sgai.core.target import Target
from sgai.methods.base import TrainingSet
from sgai.methods.table import METHODS, method_of
from sgai.storage.model_file import save

KEYS = {
    "Slab": "readout=ridge",
    "Tabular": "experiment=auto",
    "Layerwise": "model=mlp",
    "Embedding": "model=embedding",
}


@pytest.mark.parametrize("kind", METHODS)
def test_a_method_fits_a_network_that_classifies_and_is_restored(kind, tmp_path):
    config, (X, y) = config_of(KEYS[kind.__name__]), blobs(sizes=(80, 80, 80))
    rows, method = torch.tensor(X).float(), method_of(config)
    assert type(method) is kind
    source, target = as_source(rows[:180], torch.device("cpu")), Target.of(y[:180], 180)
    fitted = method.fit(TrainingSet(source, target, input_shape=(12,)))
    network = fitted.network.export()
    assert (network(rows[180:]).argmax(1).numpy() == y[180:]).mean() > 0.9
    torch.testing.assert_close(fitted.network.eval()(rows), network(rows), atol=0.01, rtol=0.01)
    save(network, tmp_path, "abc", (12,), {"kind": "numbers"}, None, config["model"], fitted.extras)
    torch.testing.assert_close(sgai.load(tmp_path)(rows), network(rows))


def test_no_code_outside_methods_asks_which_method_it_has():
    names = {"slab", "embedding", "blend", "AUTO_INIT", "AUTO_READOUT", "DEFAULT_MODEL"}
    names |= {kind.__name__ for kind in METHODS}

    def is_question(node):
        is_isinstance = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        words = {
            getattr(part, "id", None) or getattr(part, "value", None) for part in ast.walk(node)
        }
        return (is_isinstance or isinstance(node, ast.Compare)) and not names.isdisjoint(words)

    asking = {
        path.relative_to(ROOT / "src/sgai").parts[0]
        for path in (ROOT / "src/sgai").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Compare | ast.Call) and is_question(node)
    }
    assert asking == {"methods"}
