"""A saved network as an ONNX graph, from flat features or a table's columns to what it predicts."""

import json
import logging
import math
import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.files import write_atomically
from sgai._utils.global_state import standard_settings
from sgai.storage.model_file import SavedNetwork

MAX_BYTES = 2**31 - 2**24  # of one protobuf message, less room for the names
DESCRIBED = ("class_names", "feature_names", "input_shape", "preprocessing")


@standard_settings()
def write_onnx(model: SavedNetwork, path: Path, inputs: str = "features") -> None:
    try:
        from onnx import helper
    except ImportError as error:
        raise InputError("ONNX export needs the package onnx: pip install onnx") from error
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"output must be an .onnx file; got {path}")
    if path.exists() and not is_replaceable(path):
        raise InputError(f"{path} exists, and sgai did not export it: give another output")
    is_taken = os.path.lexists(path)
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > MAX_BYTES:
        raise InputError("this model is larger than the 2 GB that one ONNX file holds")
    from sgai.storage.onnx_graphs import written_graph  # it needs onnx

    exported = written_graph(model) or traced_graph(model)
    if inputs == "columns":
        prepend_encoding(exported, model)
    helper.set_model_props(exported, {key: json.dumps(getattr(model, key)) for key in DESCRIBED})
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        write_atomically(path, exported.SerializeToString(), replace=is_taken)
    except FileExistsError as error:
        raise InputError(f"another process has just written {path}: give a new name") from error


def prepend_encoding(exported: Any, model: SavedNetwork) -> None:
    """In place: the graph then takes a table's columns."""
    from onnx import compose

    from sgai.storage.onnx_columns import encoding_graph

    # The network's own names make way for those of the columns.
    graph = compose.add_prefix_graph(exported.graph, "network/", rename_outputs=False, inplace=True)
    spans = (
        tensor.tolist() for name, tensor in model.state_dict().items() if name.endswith(".span")
    )
    scored = {feature for span in spans for feature in range(*span)}
    encoding, inputs = encoding_graph(model.preprocessing, scored, graph.input[0].name)
    if taken := {own.name for own in inputs} & {own.name for own in graph.output}:
        raise InputError(
            f"column {min(taken)!r} has the name of an output: rename it, and fit again"
        )
    nodes = [*encoding.nodes, *graph.node]
    del graph.input[:], graph.node[:]
    graph.input.extend(inputs)
    graph.node.extend(nodes)
    graph.initializer.extend(encoding.constants)
    known = {opset.domain for opset in exported.opset_import}
    exported.opset_import.extend(own for own in encoding.opsets() if own.domain not in known)


def is_replaceable(path: Path) -> bool:
    """Whether it is an earlier export, or empty."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from onnx import ModelProto

    try:
        properties = ModelProto.FromString(path.read_bytes()).metadata_props
    except DecodeError:
        return False
    return {entry.key for entry in properties}.issuperset(DESCRIBED) or not path.stat().st_size


class WithProbabilities(nn.Sequential):
    def forward(self, input: Tensor) -> tuple[Tensor, Tensor]:
        logits = super().forward(input)
        return logits, logits.softmax(1)


def traced_graph(model: SavedNetwork) -> Any:
    if not find_spec("onnxscript"):
        raise InputError("ONNX export of this model needs onnxscript: pip install onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of torch's own calls
        program = torch.onnx.export(
            WithProbabilities(model).to(memory_format=torch.contiguous_format).eval(),
            (torch.zeros(2, math.prod(model.input_shape)),),
            input_names=["features"],
            output_names=["logits", "probabilities"],
            dynamic_shapes=[{0: "rows"}],
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    for node in exported.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the user's machine
    return exported
