"""A pandas or Polars DataFrame, or an Arrow table, through the preprocessing of `data=table`."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai._utils.errors import InputError, warn
from sgai.core.splitter import Grouping
from sgai.data.embedder import Embedder
from sgai.data.labels import loose_spelling
from sgai.data.limits import Skipped
from sgai.data.tables.cells import TEXT, as_cells, find_decimal_mark, number_text
from sgai.data.tables.columns import Encoder, spans_of
from sgai.data.tables.grouping import group_numbers, time_values
from sgai.data.tables.leaks import is_named_as_label, label_copies, labelled_paths, quantity_copies
from sgai.data.tables.matching import matched_names, ordered_dates
from sgai.data.tables.parquet import pandas_index
from sgai.data.tables.planning import Planner
from sgai.data.tables.table import Block, LazyColumns, Table


def is_frame(X: Any) -> bool:
    return isinstance(X, pa.Table | pa.RecordBatch) or is_of("pandas", X) or is_of("polars", X)


def is_of(library: str, X: Any) -> bool:
    """Needs no import: if X is a DataFrame, its library is already loaded."""
    return isinstance(X, getattr(sys.modules.get(library), "DataFrame", ()))


class Choices(NamedTuple):
    """The user's, as the keys under `data` have them, but with positions from 0."""

    categorical: Any = None
    include: Any = None
    ignore: Any = None
    text: Any = None
    backbone: Any = None


def plan_frame(
    X: Any,
    labels: Sequence[str] | np.ndarray = (),
    label_name: str = "",
    rows: np.ndarray | None = None,
    choices: Choices | None = None,
) -> dict[str, Any]:
    """The `preprocessing` for a model file, but for its backbone. Its "label" is "".

    `rows` is a mask of the training rows, by default all, and `labels` are their classes'
    names, or an array of a quantity. With `choices`, it is the plan of `experiment=auto`.
    """
    table, given = FrameTable(X, rows), choices or Choices()
    categorical, included, ignored, texts = map(table.chosen, given[:4], given._fields)
    if len(texts) > 1 or (given.backbone and not texts):
        raise InputError(
            "text must name one column" + ", which the backbone embeds" * bool(given.backbone)
        )
    if both := ignored & {*included, *texts}:
        raise InputError(f"column {min(both)!r} is both in ignore and in include or text")
    block = table.whole([name for name in table.names if name not in ignored])
    mark = find_decimal_mark([block.without(categorical | texts)], None, "point", warn)
    planner = Planner(table, block, np.ones(len(block), bool), mark, categorical, included)
    planner.marks_gaps = planner.makes_tokens = choices is not None
    planner.text, planner.is_embedded = min(texts, default=None), bool(given.backbone)
    if isinstance(labels, np.ndarray):
        copies = list(quantity_copies(block, labels, label_name, mark, warn))
        planner.label_copies = copies if len(copies) < len(block.columns) else ()
    elif labels:
        planner.label_copies = leaking_columns(block.without(included), labels, label_name)
    # With this separator, prediction on the frame's CSV export reuses the decimal mark.
    preprocessing = planner.preprocessing(label="") | {"separator": ","}
    if reasons := planner.reasons():
        warn(f"these columns of the data frame are left out: {reasons}. include= brings one back")
    for note in planner.notes:
        if note.startswith("warning"):
            warn(note.replace("leave it out with data.ignore", "drop it"))
    return preprocessing


def leaking_columns(block: Block, labels: Sequence[str], label_name: str) -> list[str]:
    """Copies of the label. The caller chose X, so their values or names must also match y's."""
    leaks = list(labelled_paths(block, labels))[: len(block.columns) - 1]
    indices = np.unique(labels, return_inverse=True)[1]
    for name in label_copies(block, indices, np.arange(len(block))):
        is_copy = [*map(loose_spelling, block.text(name))] == [*map(loose_spelling, labels)]
        if len(leaks) + 1 < len(block.columns) and (is_copy or is_named_as_label(name, label_name)):
            leaks.append(name)
        else:
            warn(f"column {name!r} has one value for each class: if it renames the label, drop it")
    return leaks


def encode_frame(
    X: Any,
    preprocessing: Mapping[str, Any],
    training_rows: np.ndarray | None = None,
    embedder: Embedder | None = None,
) -> np.ndarray:
    """(n_rows, n_features) in float32. Columns are matched by name, and others are ignored.

    A fit passes the mask `training_rows`. Other calls warn of new categories and imputed cells.
    """
    table = FrameTable(X, training_rows)
    names = {name: name for name in spans_of(preprocessing)}
    if table.names != preprocessing["file_columns"]:
        names = matched_names(table, {**preprocessing, "label": ""})
    block = table.whole(list(names.values()))
    columns = ordered_dates(table, preprocessing["columns"], names)
    encoder = Encoder(table, columns, names, preprocessing["decimal"])
    features, start = np.empty((len(block), encoder.width), np.float32), 0
    for _, part in encoder.encoded(table.blocks_again(block)):
        features[start : start + len(part)] = part
        start += len(part)
    if training_rows is None:
        marked = {names[c["name"]] for c in columns if "missing" in c.get("parts", ())}
        for note in encoder.gap_notes(expected=marked) + encoder.category_notes():
            warn(note)
    if embedder is None:
        return features
    texts = block.text(names[preprocessing["text"]])
    with embedder.progress(len(texts)) as bar:
        return np.hstack([np.concatenate([*embedder.blocks(texts, bar)]), features])


def frame_grouping(groups: Any, time: Any, rows: np.ndarray) -> Grouping:
    """From an estimator's arguments, for the rows that this mask marks."""
    found = {}
    for name, values in {"groups": groups, "time": time}.items():
        if values is None:
            continue
        if np.shape(values) != rows.shape:
            raise InputError(
                f"{name} needs a value for each of {len(rows):,} rows; got shape {np.shape(values)}"
            )
        table = FrameTable(pa.table([as_arrow(values)], [name]), rows)
        block = table.whole([name])
        found[name] = (
            group_numbers(block, name)
            if name == "groups"
            else time_values(table, block, name, "point", None)
        )
    return Grouping(found.get("groups"), found.get("time"))


def as_arrow(values: Any) -> pa.Array:
    """From a Series, an array or a list."""
    if hasattr(values, "iloc"):
        return from_pandas(values)
    if (array := np.asarray(values)).dtype.kind not in "OUS":
        return pa.array(array, from_pandas=True)
    # NumPy would spell NaN as text, and pandas' gaps do not equal themselves.
    return from_objects([None if str(v) in ("nan", "NaT", "<NA>") else v for v in array.tolist()])


class FrameTable(Table):
    """Rows are numbered by their position from 0, as for `iloc`. An index is not a column."""

    order_advice = "convert the column to a datetime dtype"

    def __init__(self, frame: Any, rows: np.ndarray | None = None) -> None:
        """`rows` is a mask of the rows to use."""
        self.is_counted = np.ones(len(frame), bool) if rows is None else rows
        self.path, self.frame, self.skipped = "the data frame", frame, Skipped("rows")
        if isinstance(frame, pa.Table | pa.RecordBatch):
            index = pandas_index(frame.schema)
            self.frame = frame.select(
                [i for i, n in enumerate(frame.schema.names) if n not in index]
            )
            names, types = self.frame.schema.names, self.frame.schema.types
        else:
            names, types = list(frame.columns), list(frame.dtypes)
        if not len(frame) or not names:
            raise InputError(f"the data frame has {len(frame):,} rows and {len(names):,} columns")
        self.name_columns(names)
        self.positions = {name: i for i, name in enumerate(self.names)}
        self.categorical_names = {
            name
            for name, dtype in zip(self.names, types, strict=True)
            if str(dtype).lower().startswith(("categor", "enum", "dictionary"))
        }

    def chosen(self, names: Any, parameter: str) -> set[str]:
        """From one column or several, each by its name, or else by its position from 0."""
        found, count = set(), len(self.names)
        listing: Any = [] if names is None else [names] if np.isscalar(names) else names
        for name in listing:
            is_position = np.issubdtype(type(name), np.integer) and -count <= name < count
            is_position = is_position and not self.find(str(name))
            found.add(self.names[name] if is_position else self.require(str(name), parameter))
        return found

    def refuse_cells(self, rows: list[int], fault: str) -> None:
        raise InputError(f"{fault}: correct it, make it a gap, or make the column categorical")

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        return self.blocks_again(self.whole(names))

    def whole(self, names: Sequence[str]) -> Block:
        block = Block(self.path, np.arange(len(self.frame)), LazyColumns(names, self.column))
        return block.rows(self.is_counted)

    def blocks_again(self, whole: Block) -> Iterator[Block]:
        yield Block(self.path, whole.row_numbers, dict(whole.columns))

    def column(self, name: str) -> pa.Array:
        position = self.positions[name]
        if is_of("pandas", self.frame):
            cells = from_pandas(self.frame.iloc[:, position])
        elif is_of("polars", self.frame):
            series = self.frame.to_series(position)
            cells = (
                from_objects(series.to_list()) if series.dtype.is_object() else series.to_arrow()
            )
        else:
            cells = self.frame.column(position)
        cells = as_cells(cells)
        if pa.types.is_floating(cells.type) and pc.any(is_nan := pc.is_nan(cells)).as_py():
            return pc.if_else(is_nan, None, cells)  # as a category, a gap is "" and not "nan"
        return cells


def from_pandas(series: Any) -> pa.Array:
    """Where Arrow has no plain type for the values, they are spelled as `to_csv` spells them."""
    dtype = str(series.dtype)
    if dtype == "category":
        codes = series.cat.codes.to_numpy()
        names = pa.array(list(series.cat.categories.astype(str)), TEXT)
        return names.take(pa.array(codes, mask=codes < 0))
    if dtype.startswith("Sparse"):
        return from_pandas(series.sparse.to_dense())
    if dtype == "object" or dtype.startswith(("period", "interval", "complex")):
        values = series.to_numpy(object, copy=True)
        values[series.isna().to_numpy()] = None
        return from_objects(values.tolist()) if dtype == "object" else spelled(values.tolist())
    return pa.array(series, from_pandas=True)


def from_objects(values: list[Any]) -> pa.Array:
    # Among dates, Arrow would take a number for a date too, and cut times off after a first date.
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) <= 1 or not any(hasattr(kind, "isoformat") for kind in kinds):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    return spelled(values)


def spelled(values: list[Any]) -> pa.Array:
    def spell(value: Any) -> str | None:
        if isinstance(value, float):
            return number_text(value)
        return None if value is None else str(value)

    return pa.array(map(spell, values), TEXT, size=len(values))
