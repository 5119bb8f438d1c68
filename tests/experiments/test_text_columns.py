"""The columns that join a text's embedding."""

import numpy as np
import pandas as pd
from backbones import save_text_backbone, sentences
from helpers import job
from leaks import stored_vectors
from safetensors.numpy import load_file

from sgai.prediction.run import predict_file


def test_a_column_with_a_large_offset_keeps_its_signal_and_is_in_no_stored_row(tmp_path):
    z = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"query": [text for text, _ in sentences(["cards", "no"], 150)]})
    frame = frame.assign(meter=1.7e9 + 30 * z, label=z > 0)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    backbone = save_text_backbone(tmp_path / "texts")
    keys = "data=table", f"data.path={path}", "data.text=query", f"backbone={backbone}"
    assert job(tmp_path / "model", *keys, "experiment=auto")["test_accuracy"] > 0.9
    assert predict_file(tmp_path / "model", path, tmp_path / "out.csv").columns.accuracy > 0.9
    # A prepared row begins with an embedding of unit length.
    vectors = stored_vectors(load_file(tmp_path / "model/model.safetensors"), 33)
    assert not np.isclose(np.linalg.norm(vectors[:, :32], axis=1), 1, rtol=0, atol=1e-5).any()
