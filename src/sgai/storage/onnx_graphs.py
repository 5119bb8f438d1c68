"""The ONNX graphs of sgai's sigmoid networks, whose few operators need no tracing."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from sgai.core.networks import is_sigmoid_network
from sgai.core.quantity import QuantityHead, quantity_head
from sgai.core.scaling import MAX_VALUE
from sgai.storage.model_file import SavedNetwork

# Old versions, which every runtime in use reads.
ML, RUNTIME = "ai.onnx.ml", "com.microsoft"
OPSETS, IR_VERSION = {"": 13, ML: 2, RUNTIME: 1}, 7

Weights = dict[str, np.ndarray]


class Graph:
    def __init__(self, prefix: str = "") -> None:
        """`prefix` begins the names that it makes up."""
        self.prefix, self.nodes, self.constants = prefix, list[Any](), list[Any]()

    def add(
        self, operator: str, *inputs: Any, name: str = "", n_results: int = 1, **attributes: Any
    ) -> str:
        """The name of its first result. An input is such a name, or else a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = name or f"{self.prefix}{operator.lower()}_{len(self.nodes)}"
        results = [name, *(f"{name}_{k}" for k in range(1, n_results))]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = f"{self.prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def lookup(self, inputs: str, keys: list[Any], values: Iterable[Any], default: int) -> str:
        """Each input's value in int64. The keys are texts, whole numbers or floats."""
        kind = {str: "strings", int: "int64s", float: "floats"}[type(keys[0])]
        table: dict[str, Any] = {f"keys_{kind}": keys, "values_int64s": [*map(int, values)]}
        return self.add("LabelEncoder", inputs, domain=ML, default_int64=default, **table)

    def opsets(self) -> list[Any]:
        domains = sorted({node.domain for node in self.nodes})
        return [helper.make_opsetid(domain, OPSETS[domain]) for domain in domains]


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
        rows = stacked(graph, weights) if "stack.plain" in weights else "features"
        units = polytope_units(graph, rows, weights)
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
        opset_imports=graph.opsets(),
    )


def matrix(name: str, width: int) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])


def part(weights: Weights, name: str) -> Weights:
    return {k.removeprefix(f"{name}."): v for k, v in weights.items() if k.startswith(f"{name}.")}


def stacked(graph: Graph, weights: Weights) -> str:
    terms, plain = list[str](), weights["stack.plain"]
    while own := part(weights, f"stack.scorers.{len(terms)}"):
        rows = graph.add("Gather", "features", np.arange(*own["span"]), axis=1)
        if "tokens" in own:
            scores = bag_scores(graph, rows, own)
        else:
            scores = graph.add("MatMul", unit_length(graph, rows), own["weight"])
        terms.append(graph.add("Add", scores, own["bias"]))
    parts = [graph.add("Gather", "features", plain, axis=1)] if len(plain) else []
    parts += [graph.add("Sum", *terms)] if terms else []
    parts += [head_logits(graph, head)] if (head := part(weights, "stack.head")) else []
    return graph.add("Concat", *parts, axis=1)


def unit_length(graph: Graph, rows: str) -> str:
    lengths = graph.add("Max", graph.add("ReduceL2", rows, axes=[1]), np.float32(1e-12))
    return graph.add("Div", rows, lengths)


def bag_scores(graph: Graph, values: str, bag: Weights) -> str:
    """A value that is no token gets the last place, where the weights are 0."""
    count = len(bag["tokens"])
    places = graph.lookup(values, bag["tokens"].tolist(), range(count), count)
    entries = unit_length(graph, graph.add("Gather", np.pad(bag["idf"], (0, 1)), places))
    weights = graph.add("Gather", np.pad(bag["weight"], ((0, 1), (0, 0))), places)
    sums = graph.add("MatMul", graph.add("Unsqueeze", entries, np.array([1])), weights)
    return graph.add("Squeeze", sums, np.array([1]))


def head_logits(graph: Graph, head: Weights) -> str:
    """Those of `ClassScores`, for the embedding with which the features begin."""
    rows = graph.add("Gather", "features", np.arange(len(head["whiten.bias"])), axis=1)
    rows = unit_length(graph, rows)
    if (span := head.get("whiten.directions")) is None:
        rows = graph.add("MatMul", rows, head["whiten.weight"].T)
    else:
        within = graph.add("MatMul", graph.add("MatMul", rows, span.T * head["whiten.gains"]), span)
        rows = graph.add("Add", graph.add("Mul", rows, head["whiten.rest"]), within)
    rows = graph.add("Add", rows, head["whiten.bias"])
    means, directions = head["scores.means"], head["scores.directions"]
    flat = directions.reshape(-1, means.shape[1])
    inside = graph.add("Gemm", rows, flat.T, -(directions @ means[..., None]).ravel())
    inside = graph.add("Reshape", inside, np.array([-1, *directions.shape[:2]]))
    inside = graph.add("ReduceSumSquare", inside, axes=[2], keepdims=0)
    squares = graph.add("Gemm", rows, -2 * means.T, (means**2).sum(1))
    squares = graph.add("Add", squares, graph.add("ReduceSumSquare", rows, axes=[1]))
    factors = head["scores.discounts"] * head["scores.gain"]
    distances = graph.add("Mul", graph.add("Sub", squares, inside), factors)
    linear = graph.add("Gemm", rows, head["scores.weight"].T, head["scores.bias"])
    return graph.add("Sub", linear, distances)


def polytope_units(graph: Graph, rows: str, weights: Weights) -> str:
    """(units, rows) the gates, and then the polytopes."""
    shift, scale = (np.float32(weights[f"standardize.{name}"]) for name in ("shift", "scale"))
    rows = graph.add("Div", graph.add("Sub", rows, shift), scale)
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
