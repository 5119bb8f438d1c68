"""The ONNX graphs of sgai's sigmoid networks, whose few operators need no tracing."""

import math
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from sgai.core.networks import is_sigmoid_network
from sgai.core.quantity import QuantityHead, quantity_head
from sgai.core.scaling import MAX_VALUE
from sgai.storage.model_file import SavedNetwork

# Old versions, which every runtime in use reads.
OPSET, IR_VERSION = 13, 7

Weights = dict[str, np.ndarray]


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """The name of its result. An input is such a name, or else a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = name or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name


def written_graph(model: SavedNetwork) -> ModelProto | None:
    """None for any other network."""
    graph, weights = Graph(), {k: tensor.numpy() for k, tensor in model.state_dict().items()}
    head = quantity_head(model)
    if is_sigmoid_network(model):
        inputs = graph.add("Gemm", "features", weights["0.weight"], weights["0.bias"], transB=1)
        gates = graph.add("Sigmoid", inputs)
        graph.add("Gemm", gates, weights["2.weight"], weights["2.bias"], transB=1, name="logits")
    elif "polytopes.members" in weights:
        output = weights["output.weight"].T.copy(), weights["output.bias"]
        units = polytope_units(graph, weights)
        graph.add("Gemm", units, *output, transA=1, name="scores" if head else "logits")
    else:
        return None
    if head:
        add_prediction(graph, head)
        outputs = [helper.make_tensor_value_info("prediction", TensorProto.DOUBLE, ["rows", 1])]
    else:
        graph.add("Softmax", "logits", axis=1, name="probabilities")
        outputs = [matrix(name, len(model.class_names)) for name in ("logits", "probabilities")]
    features = matrix("features", math.prod(model.input_shape))
    return helper.make_model(
        helper.make_graph(graph.nodes, "sgai", [features], outputs, graph.constants),
        producer_name="sgai",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )


def matrix(name: str, width: int) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])


def polytope_units(graph: Graph, weights: Weights) -> str:
    """(units, rows) the gates, and then the polytopes."""
    shift, scale = (np.float32(weights[f"standardize.{name}"]) for name in ("shift", "scale"))
    rows = graph.add("Div", graph.add("Sub", "features", shift), scale)
    rows = graph.add(
        "Transpose", graph.add("Clip", rows, np.float32(-MAX_VALUE), np.float32(MAX_VALUE))
    )
    inputs = graph.add("Gather", rows, weights["gates.columns"])
    inputs = graph.add("Mul", inputs, weights["gates.slopes"][:, None])
    if len(weights["gates.weight"]):
        inputs = graph.add(
            "Concat", inputs, graph.add("MatMul", weights["gates.weight"], rows), axis=0
        )
    gates = graph.add("Sigmoid", graph.add("Add", inputs, weights["gates.bias"][:, None]))
    if not len(sizes := np.diff(weights["polytopes.starts"])):
        return gates
    # ONNX has no sum over lists, so short ones are filled up with a weight of 0.
    is_member = np.arange(sizes.max()) < sizes[:, None]
    members, factors = np.zeros(is_member.shape, np.int64), np.zeros(is_member.shape, np.float32)
    members[is_member] = weights["polytopes.members"]
    factors[is_member] = weights["polytopes.weights"]
    sums = graph.constant(weights["polytopes.bias"][:, None])
    for faces, own in zip(members.T, factors.T, strict=True):
        sums = graph.add(
            "Add", graph.add("Mul", graph.add("Gather", gates, faces), own[:, None]), sums
        )
    return graph.add("Concat", gates, graph.add("Sigmoid", sums), axis=0)


def add_prediction(graph: Graph, head: QuantityHead) -> None:
    plain, tamed = (graph.add("Gather", "scores", np.array([k]), axis=1) for k in (0, 1))
    tamed = graph.add("Sinh", graph.add("Clip", tamed, *map(np.float32, head.tamed_range)))
    standard = graph.add("Add", plain, graph.add("Mul", tamed, np.float32(head.gain)))
    scaled = graph.add("Mul", graph.add("Cast", standard, to=TensorProto.DOUBLE), head.scale)
    graph.add("Clip", graph.add("Add", scaled, head.shift), *head.bounds, name="prediction")
