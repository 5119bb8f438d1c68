"""A saved network as an ONNX graph. Four operators do not need torch's slow exporter."""

import json
from pathlib import Path

from sgai._utils.errors import InputError
from sgai._utils.files import write_atomically
from sgai.models.storage import SavedNetwork

# Old versions, which every runtime in use reads.
OPSET, IR_VERSION = 13, 7
MAX_BYTES = 2**31 - 2**24  # of one protobuf message, less room for the names


def write_onnx(model: SavedNetwork, path: Path) -> None:
    try:
        from onnx import TensorProto, ValueInfoProto, helper, numpy_helper
    except ImportError as error:
        raise InputError("ONNX export needs the package onnx: pip install onnx") from error
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"output must be an .onnx file; got {path}")
    weights = model.state_dict()
    if sum(tensor.nbytes for tensor in weights.values()) > MAX_BYTES:
        raise InputError("this model is larger than the 2 GB that one ONNX file holds")

    def matrix(name: str, width: int) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])

    n_features, n_classes = weights["0.weight"].shape[1], len(model.class_names)
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["features", "0.weight", "0.bias"], ["projections"], transB=1),
            helper.make_node("Sigmoid", ["projections"], ["gates"]),
            helper.make_node("Gemm", ["gates", "2.weight", "2.bias"], ["logits"], transB=1),
            helper.make_node("Softmax", ["logits"], ["probabilities"], axis=1),
        ],
        "sgai",
        [matrix("features", n_features)],
        [matrix("logits", n_classes), matrix("probabilities", n_classes)],
        [numpy_helper.from_array(tensor.numpy(), name) for name, tensor in weights.items()],
    )
    exported = helper.make_model(
        graph,
        producer_name="sgai",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    described = ("class_names", "feature_names", "input_shape", "preprocessing")
    helper.set_model_props(exported, {key: json.dumps(getattr(model, key)) for key in described})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, exported.SerializeToString())
