"""A pandas or Polars DataFrame, or an Arrow table, through the preprocessing of `data=table`."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import issparse

from sgai._utils.errors import InputError, warn
from sgai._utils.memory import rows_per_chunk
from sgai.core.splitter import Grouping
from sgai.data.embedder import Embedder
from sgai.data.labels import loose_spelling
from sgai.data.limits import LARGEST_VALUE, Skipped
from sgai.data.tables.cells import TEXT, as_cells, find_decimal_mark, number_text
from sgai.data.tables.columns import Column, Encoder, names_of, spans_of
from sgai.data.tables.grouping import group_numbers, time_values
from sgai.data.tables.leaks import is_named_as_label, label_copies, labelled_paths, quantity_copies
from sgai.data.tables.matching import matched_names, ordered_dates
from sgai.data.tables.parquet import pandas_index
from sgai.data.tables.planning import Planner
from sgai.data.tables.table import Block, LazyColumns, Table, unnamed

FEW_ROWS = 16  # up to here, plain Python is quicker than a call of pandas or Arrow for each column
NUMBER_TYPES = {int, float, bool, type(None), np.float64, np.float32, np.int64}


def is_frame(X: Any) -> bool:
    return (
        isinstance(X, pa.Table | pa.RecordBatch | Records)
        or is_of("pandas", X)
        or is_of("polars", X)
    )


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


class FrameEncoder:
    """Encodes frames by one plan. It keeps what does not depend on them, so one row is quick."""

    def __init__(self, preprocessing: Mapping[str, Any]) -> None:
        self.preprocessing, self.spans = preprocessing, spans_of(preprocessing)
        self.columns: list[Column] = preprocessing["columns"]
        self.indexes: dict[str, dict[Any, Any]] = {}
        widths = [len(names_of(column)) for column in self.columns]
        self.owners = np.arange(len(widths)).repeat(widths)  # of each feature
        self.starts = np.cumsum([0, *widths])
        # A column of numbers has one feature, or a second that marks its gaps.
        self.is_marked = np.array(
            [c.get("parts") == ["value", "missing"] for c in self.columns], bool
        )
        self.is_plain = self.is_marked | np.array(["fill" in c for c in self.columns], bool)
        fills = [c.get("fill", c.get("fills", [0])[0]) for c in self.columns]
        self.fills = np.array(fills, np.float64)  # NaN for a model that has none
        self.offsets = np.array([column.get("offsets", [0])[0] for column in self.columns])

        self.categories = {
            j: {category: i for i, category in enumerate(column["categories"])}
            for j, column in enumerate(self.columns)
            if "categories" in column
        }

    def names(self, table: Table) -> dict[str, str]:
        if table.names == self.preprocessing["file_columns"]:
            return {name: name for name in self.spans}
        return matched_names(table, {**self.preprocessing, "label": ""})

    def places(self, X: Any) -> tuple[list[int], int]:
        """Of the columns in use among those of X, and how many those are."""
        names = self.names(table := FrameTable(X))
        return [table.positions[names[name]] for name in self.spans], len(table.names)

    def encode(
        self, X: Any, training_rows: np.ndarray | None = None, embedder: Embedder | None = None
    ) -> np.ndarray:
        """(n_rows, n_features) in float32. Columns are matched by name, and others are ignored.

        A fit passes the mask `training_rows`. Other calls warn of new categories and imputed cells.
        """
        names = self.names(table := FrameTable(X, training_rows))
        table.require_in_every_row(names.values())
        features = np.empty((int(table.is_counted.sum()), len(self.owners)), np.float32)
        is_done, filled = self.encode_numbers(table, names, features)
        if len(table.frame) <= FEW_ROWS and training_rows is None:
            is_done |= self.encode_known_categories(table, names, features)
        columns = ordered_dates(table, [*compress(self.columns, ~is_done)], names)
        encoder = Encoder(table, columns, names, self.preprocessing["decimal"], self.indexes)
        block, start = table.whole([names[column["name"]] for column in columns]), 0
        for _, part in encoder.encoded(table.blocks_again(block) if columns else ()):
            features[start : start + len(part), ~is_done[self.owners]] = part
            start += len(part)
        if training_rows is None:
            encoder.filled |= filled
            marked = {names[c["name"]] for c in columns if "missing" in c.get("parts", ())}
            for note in encoder.gap_notes(expected=marked) + encoder.category_notes():
                warn(note)
        if embedder is None:
            return features
        texts = table.whole([text := names[self.preprocessing["text"]]]).text(text)
        with embedder.progress(len(texts)) as bar:
            return np.hstack([np.concatenate([*embedder.blocks(texts, bar)]), features])

    def encode_numbers(
        self, table: "FrameTable", names: Mapping[str, str], features: np.ndarray
    ) -> tuple[np.ndarray, dict[str, int]]:
        """Fills in all at once the columns that are stored as numbers, and that hold no fault.

        Returns a mask of those columns, and the counts of gaps where training had hardly any.
        """
        own = [names[column["name"]] for column in self.columns]
        is_done, filled = self.is_plain & table.are_numbers(own), dict[str, int]()
        places = np.flatnonzero(is_done)
        for start in range(0, len(places), size := rows_per_chunk([len(table.frame)])):
            some = places[start : start + size]
            values = table.numbers([own[j] for j in some]) - self.offsets[some]
            is_gap = np.isnan(values)
            values = np.where(is_gap, self.fills[some], values)
            is_done[some] = is_right = (np.abs(values) <= LARGEST_VALUE).all(0)
            features[:, self.starts[some]] = np.where(is_right, values, 0)
            is_marked, counts = self.is_marked[some], is_gap.sum(0)
            features[:, self.starts[some[is_marked]] + 1] = is_gap[:, is_marked]
            is_told = is_right & ~is_marked & (counts > 0)
            filled |= dict(
                zip((own[j] for j in some[is_told]), counts[is_told].tolist(), strict=True)
            )
        return is_done, filled

    def encode_known_categories(
        self, table: "FrameTable", names: Mapping[str, str], features: np.ndarray
    ) -> np.ndarray:
        """Fills in the columns whose cells are all spelt as in training, and returns their mask."""
        is_done = np.zeros(len(self.columns), bool)
        for j, index in self.categories.items():
            cells = table.objects(table.positions[names[self.columns[j]["name"]]])
            if cells is not None and all(type(cell) is str and cell in index for cell in cells):
                features[:, self.starts[j] : self.starts[j + 1]], is_done[j] = 0, True
                for row, cell in zip(features, cells, strict=True):
                    row[self.starts[j] + index[cell]] = 1
        return is_done


class Records:
    """Columns of Python values, by name."""

    def __init__(self, columns: Mapping[Any, Sequence[Any]]) -> None:
        self.columns, self.cells = list(columns), list(columns.values())
        if len(lengths := set(map(len, self.cells))) > 1:
            raise InputError(f"the columns differ in length: {min(lengths)} and {max(lengths)}")
        self.shape = (max(lengths, default=0), len(self.columns))
        self.lacking: dict[Any, int] = {}  # for a key that not all dictionaries have: such a row

    def __len__(self) -> int:
        return self.shape[0]


def as_records(rows: Any) -> Records | None:
    """From one dictionary for each row, or a single one."""
    rows = [rows] if isinstance(rows, Mapping) and not issparse(rows) else rows  # DOK is a dict
    if not (isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows)):
        return None
    names = dict.fromkeys(chain.from_iterable(rows))
    records = Records({name: [row.get(name) for row in rows] for name in names})
    for i, row in enumerate(rows):
        if len(row) < len(names):
            records.lacking |= dict.fromkeys(names.keys() - row.keys(), i)
    return records


def array_as_frame(X: Any, names: Sequence[str] = (), label: str = "") -> Records:
    """Given `names`, its columns are those of training in order, with or without the label."""
    if issparse(X):
        raise InputError("a sparse X has no columns to choose or to read as text: give a frame")
    X = np.asarray(X) if hasattr(X, "dtype") else np.array(X, object)
    if X.ndim != 2 or X.dtype.kind == "c":
        raise InputError(f"X must be a table of rows and columns; got {X.dtype} of shape {X.shape}")
    names = [name for name in names if name != label or X.shape[1] == len(names)]
    if names and X.shape[1] != len(names):
        raise InputError(
            f"X has {X.shape[1]} columns, but the frame in fit had {len(names)}: give a frame"
        )
    return Records(dict(zip(names or map(unnamed, range(X.shape[1])), X.T, strict=True)))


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
    if not isinstance(values, list | tuple):
        if (array := np.asarray(values)).dtype.kind not in "OUS":
            return pa.array(array, from_pandas=True)
        values = array.tolist()
    return from_objects([None if repr(v) in ("nan", "NaT", "<NA>") else v for v in values])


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
            names, self.types = self.frame.schema.names, self.frame.schema.types
        elif isinstance(frame, Records):
            names, self.types = frame.columns, [None] * len(frame.columns)
            self.path, self.has_one_source = "the input", False
            self.order_advice = "write it as in 2024-12-31"
        else:
            names, self.types = list(frame.columns), list(frame.dtypes)
        if not len(frame) or not names:
            raise InputError(f"the data frame has {len(frame):,} rows and {len(names):,} columns")
        self.name_columns(names)
        self.positions = {name: i for i, name in enumerate(self.names)}

    def require_in_every_row(self, names: Iterable[str]) -> None:
        """A misspelt key must not pass as a gap, just because another row spells it right."""
        if isinstance(self.frame, Records) and (lacking := self.frame.lacking):
            for name in names:
                if (row := lacking.get(self.frame.columns[self.positions[name]])) is not None:
                    raise InputError(f"row {row} lacks the column {name!r}: give None for a gap")

    @cached_property
    def categorical_names(self) -> set[str]:  # type: ignore[override]
        kinds = (str(dtype).lower() for dtype in self.types)
        return {
            *compress(self.names, (k.startswith(("categor", "enum", "dictionary")) for k in kinds))
        }

    @cached_property
    def small(self) -> np.ndarray | None:
        """The cells of a pandas frame of few rows, as objects."""
        is_small = len(self.frame) <= FEW_ROWS and is_of("pandas", self.frame)
        return self.frame.to_numpy(object) if is_small else None

    def objects(self, position: int) -> Any:
        """A column's cells, if they are at hand as Python's objects."""
        if isinstance(self.frame, Records):
            return self.frame.cells[position]
        return None if self.small is None else self.small[:, position]

    def are_numbers(self, names: Sequence[str]) -> np.ndarray:
        """A mask of the columns that `numbers` can take."""
        places = (self.positions[name] for name in names)
        if isinstance(self.frame, Records):
            return np.array(
                [{*map(type, self.frame.cells[j])} <= NUMBER_TYPES for j in places], bool
            )
        types = (self.types[j] for j in places)
        return np.array([isinstance(t, np.dtype) and t.kind in "biuf" for t in types], bool)

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """(rows, columns) in float64, with NaN for a gap."""
        places = [self.positions[name] for name in names]
        if isinstance(self.frame, Records):
            return np.array([self.frame.cells[j] for j in places], np.float64).T[self.is_counted]
        if self.small is not None:
            return self.small[:, places].astype(np.float64)[self.is_counted]
        return self.frame.take(places, axis=1).to_numpy(np.float64)[self.is_counted]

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
        kind = self.types[position]
        if self.small is not None and isinstance(kind, np.dtype) and kind.kind == "M":
            cells = as_arrow(self.objects(position))
        elif is_of("pandas", self.frame):
            cells = from_pandas(self.frame.iloc[:, position])
        elif isinstance(self.frame, Records):
            cells = as_arrow(self.frame.cells[position])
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
