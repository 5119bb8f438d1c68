"""A small table, and ways to save it."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd

HEADER = ["größe", "net weight", "colour", "Kind"]


def sample(n=40):
    random = np.random.default_rng(0)
    kinds = ["café", "007", "=1+1"]
    return [
        [
            round(float(random.normal(i % 3 - 1)), 2),
            round(float(random.uniform(500, 3000)), 1),
            ["red", "deep, blue"][int(random.integers(2))],
            kinds[i % 3],
        ]
        for i in range(n)
    ]


def as_csv(rows, separator=",", number=str, **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **{"lineterminator": "\n"} | options)
    writer.writerows([number(c) if isinstance(c, float) else c for c in row] for row in rows)
    return text.getvalue()


def save_csv(path, rows, **options):
    path.write_text(as_csv(rows, **options), encoding="utf-8")
    return path


def save_xlsx(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
    book.save(path)
    return path


def measurements(random, n, gap):
    """Four numeric columns and a label; `high` rows lie `gap` further along each column."""
    is_high = random.random(n) < 0.5
    values = random.normal(5, 1, (n, 4)) + gap * is_high[:, None]
    frame = pd.DataFrame(values.round(3), columns=["length", "width", "depth", "mass"])
    return frame.assign(grade=np.where(is_high, "high", "low"))


def content(dataset):
    """All that a network sees of a data set."""
    parts = [
        (rows.features.tolist(), rows.labels.tolist()) for rows in (dataset.train, dataset.test)
    ]
    return dataset.class_names, dataset.feature_names, parts


def features_in_order(dataset):
    """A frame of a table's features, with its held-out rows back in their places."""
    train, test = dataset.train.features.numpy(), dataset.test.features.numpy()
    is_test = np.isin(np.arange(len(train) + len(test)) + 1, dataset.held_out["position"])
    features = np.empty((len(is_test), train.shape[1]), np.float32)
    features[~is_test], features[is_test] = train, test
    return pd.DataFrame(features, columns=dataset.feature_names)
