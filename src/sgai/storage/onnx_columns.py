"""The part of an ONNX graph that encodes a table's columns, as `Encoder` does in Python."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from onnx import TensorProto, helper

from sgai._utils.errors import InputError
from sgai.data.tables.cells import MISSING, TEXT, parse_numbers
from sgai.data.tables.columns import Column, category_codes, plans_with_spans
from sgai.data.tables.dates import DAY
from sgai.data.tables.table import listed
from sgai.storage.onnx_graphs import Graph
from sgai.storage.onnx_words import term_slots

DOUBLE, FLOAT, INT64, STRING = (
    TensorProto.DOUBLE,
    TensorProto.FLOAT,
    TensorProto.INT64,
    TensorProto.STRING,
)
NO_DATE = np.iinfo(np.int64).min  # NumPy's NaT
ZONE_YEARS, ZONE_STEP = 130, 900  # from 1970, and in seconds: when a zone's clocks may change


def encoding_graph(
    preprocessing: Mapping[str, Any], scored: Collection[int], output: str
) -> tuple[Graph, list[Any]]:
    """Its nodes, and its inputs. `scored` are the features that the network reads as tokens."""
    require_encodable(preprocessing)
    graph, inputs, parts = Graph("columns/"), {}, []
    for column, span in plans_with_spans(preprocessing):
        name, kind = column["name"], input_type(column)
        shape = ["rows", *([column["length"]] if "length" in column else [])]
        inputs[name] = helper.make_tensor_value_info(name, kind, shape)
        cells = name if "length" in column else graph.add("Unsqueeze", name, [1])
        parts += encoded(graph, cells, column, reads_terms=span[-1] in scored)
    graph.add("Cast", graph.add("Concat", *parts, axis=1), to=FLOAT, name=output)
    return graph, list(inputs.values())


def require_encodable(preprocessing: Mapping[str, Any]) -> None:
    if preprocessing["kind"] != "table":
        raise InputError("inputs=columns needs a model of a table with named columns")
    causes = {
        "a backbone embeds": [preprocessing["text"]] if "text" in preprocessing else [],
        "the spelling of a number, such as 01 beside 1, counts in": [
            column["name"]
            for column in preprocessing["columns"]
            if any(part.startswith("=") for part in column.get("parts", ()))
        ],
    }
    if found := [f"{cause} {listed(names)}" for cause, names in causes.items() if names]:
        raise InputError(
            f"ONNX cannot encode these columns: {', and '.join(found)}. Export with "
            "inputs=features, or fit with no backbone and with such numbers as categorical"
        )


def values_in(column: Column) -> list[str]:
    return column.get("categories") or column.get("values", [])


def input_type(column: Column) -> int:
    """Categories that are distinct numbers, such as postcodes, come as numbers."""
    if column.get("kind") == "dates":
        return INT64
    if "terms" in column:
        return STRING
    texts = list(filter(None, values_in(column)))
    values, is_text = parse_numbers(pa.array(texts, TEXT), "point")
    return STRING if is_text.any() or len(set(values[np.isfinite(values)])) < len(texts) else DOUBLE


def encoded(graph: Graph, cells: str, column: Column, reads_terms: bool) -> list[str]:
    """(rows, ·) doubles, which side by side are the column's features."""
    add, kind = graph.add, column.get("kind")
    if "categories" in column:
        is_own = add("Equal", codes_of(graph, cells, column), np.arange(len(column["categories"])))
        return [add("Cast", is_own, to=DOUBLE)]
    if kind == "tokens":
        parts = [add("Add", codes_of(graph, cells, column), 1)] if "values" in column else []
        if "terms" in column and reads_terms:
            parts.append(term_slots(graph, cells, column))
        elif "terms" in column:  # the network ignores them
            parts.append(add("Expand", 0, add("Mul", add("Shape", cells), [1, column["slots"]])))
        return [add("Cast", part, to=DOUBLE) for part in parts]
    if kind == "dates":
        is_gap = add("Equal", cells, NO_DATE)
        values = date_parts(graph, add("Where", is_gap, 0, cells), column)
    else:
        values, is_gap = cells, add("Not", add("Equal", cells, cells))
    if kind == "flag":
        return [add("Cast", add("Not", is_gap), to=DOUBLE)]
    if kind == "marked":  # the value, and 0 for not missing
        values = add("Pad", values, [0, 0, 0, 1])
    if "offsets" in column:
        values = add("Sub", values, np.float64(column["offsets"]))
    fills = column.get("fills", column.get("fill"))
    return [values if fills is None else add("Where", is_gap, np.float64(fills), values)]


def codes_of(graph: Graph, cells: str, column: Column) -> str:
    """(rows, 1) each cell's index among the categories, or −1."""
    values = values_in(column)
    if input_type(column) == STRING:
        cases = (
            change(text)
            for text in (*values, *MISSING)
            for change in (str, str.lower, str.upper, str.title)
        )
        keys = list(dict.fromkeys(cases))
        return graph.lookup(cells, keys, category_codes(column, keys, is_text=True), -1)
    numbers = parse_numbers(pa.array(values, TEXT), "point")[0]
    is_number, gap = ~np.isnan(numbers), category_codes(column, [""], is_text=True)[0]
    # The lookup takes no doubles. Whole numbers may be too long for a float, and fractions are few.
    kind, dtype = (INT64, np.int64) if (numbers[is_number] % 1 == 0).all() else (FLOAT, np.float32)
    cast = graph.add("Cast", cells, to=kind)
    codes = graph.lookup(
        cast, numbers[is_number].astype(dtype).tolist(), np.flatnonzero(is_number), -1
    )
    if kind == INT64:
        codes = graph.add(
            "Where", graph.add("Equal", graph.add("Cast", cast, to=DOUBLE), cells), codes, -1
        )
    return graph.add("Where", graph.add("Equal", cells, cells), codes, gap)


def date_parts(graph: Graph, seconds: str, column: Column) -> str:
    """(rows, parts) as `PARTS` gives them. The calendar is that of Hinnant's civil_from_days."""
    add = graph.add
    if column["zone"] not in (None, "UTC"):
        starts, offsets = zone_offsets(column["zone"])
        is_past = add("Cast", add("GreaterOrEqual", seconds, starts), to=INT64)
        seconds = add("Add", seconds, add("Gather", offsets, add("ReduceSum", is_past, [1])))
    clock = add("Mod", seconds, DAY)
    days = add("Div", add("Sub", seconds, clock), DAY)
    # The calendar repeats after 400 years, which here begin on 1 March 2000.
    day = add("Mod", add("Sub", days, 11_017), 146_097)
    leaps = add(
        "Add", add("Sub", add("Div", day, 1460), add("Div", day, 36_524)), add("Div", day, 146_096)
    )
    year = add("Div", add("Sub", day, leaps), 365)
    marches = (np.datetime64("2000-03") + 12 * np.arange(400)).astype("M8[D]")
    since_march = add("Sub", day, add("Gather", (marches - marches[0]).astype(np.int64), year))
    until_march = add("Gather", (marches - marches.astype("M8[Y]")).astype(np.int64), year)
    is_next_year = add("GreaterOrEqual", since_march, 306)
    of_year = add(
        "Where", is_next_year, add("Sub", since_march, 306), add("Add", since_march, until_march)
    )
    dates = np.datetime64("2003-03-01") + np.arange(366)
    weekday = add("Mod", add("Add", days, 3), 7)

    def double(values: str) -> str:
        return add("Cast", values, to=DOUBLE)

    def wave(values: str, period: int, turn: float) -> str:
        return add("Sin", add("Add", add("Mul", double(values), 2 * np.pi / period), turn))

    parts: dict[str, Callable[[], str]] = {
        "days": lambda: double(add("Sub", days, column["first_day"])),
        "season_sin": lambda: wave(of_year, 366, 0.0),
        "season_cos": lambda: wave(of_year, 366, np.pi / 2),
        "day_of_month": lambda: add(
            "Gather", np.float64(dates - dates.astype("M8[M]")) + 1, since_march
        ),
        "weekday": lambda: double(weekday),
        "weekend": lambda: double(add("GreaterOrEqual", weekday, 5)),
        "hour": lambda: add("Div", double(clock), 3600.0),
        "hour_sin": lambda: wave(clock, DAY, 0.0),
        "hour_cos": lambda: wave(clock, DAY, np.pi / 2),
    }
    return add("Concat", *(parts[name]() for name in column["parts"]), axis=1)


def zone_offsets(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The instants from which each of a zone's offsets from UTC holds, and those with one more."""
    instants = np.arange(0, ZONE_YEARS * 366 * DAY, ZONE_STEP)
    local = pc.local_timestamp(pa.array(instants, pa.timestamp("s", zone))).cast(pa.int64())
    offsets = local.to_numpy() - instants
    changes = np.r_[0, 1 + np.flatnonzero(np.diff(offsets))]
    return instants[changes], offsets[np.r_[0, changes]]
