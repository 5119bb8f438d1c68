"""EmbeddingClassifier beside other heads, on Banking77, CLINC150 and the grocery photographs."""

import csv
import warnings
from collections import defaultdict
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from embedding_peers import PEERS, mahalanobis, tuned
from measuring import OUTPUT, data_dir, hardware, now
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize
from tabulate import tabulate
from torchmetrics.functional.classification import multiclass_calibration_error

import sgai
from sgai import EmbeddingClassifier
from sgai._utils.cache import Cache
from sgai.data.embedder import Embedder
from sgai.data.readers import read_dataset
from sgai.prediction.update import update_file

CACHE = Cache(OUTPUT / "cache", 2 * 10**9)
TEXTS = Embedder("table", "sentence-transformers/all-MiniLM-L6-v2", CACHE)
PHOTOGRAPHS = Embedder("folder", "timm/resnet18.a1_in1k", CACHE)
SETS = {"Banking77": "text/banking77", "CLINC150": "text/clinc150", "Grocery": "photos/grocery"}
SHOTS, DRAWS = 5, 5
OURS, PROBE = "`EmbeddingClassifier`", "Logistic probe"


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.X[rows], self.y[rows])


def read(folder: str) -> list[Split]:
    is_text = folder.startswith("text")
    keys = {"name": "table", "text": "text"} if is_text else {"name": "folder"}
    embedder = TEXTS if is_text else PHOTOGRAPHS
    data = read_dataset(keys | {"path": str(data_dir() / folder)}, "", CACHE, embedder)
    return [Split(normalize(s.features.numpy()), s.labels.numpy()) for s in (data.train, data.test)]


def few_shots(train: Split, draw: int) -> Split:
    random, classes = np.random.default_rng(draw), range(train.y.max() + 1)
    rows = [random.permutation(np.flatnonzero(train.y == k))[:SHOTS] for k in classes]
    return train.take(np.concatenate(rows))


def compare(sets: dict[str, list[Split]]) -> None:
    tables: dict[str, dict[str, dict[str, list]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    for title, (train, test) in sets.items():
        runs = [(f"{title}, {SHOTS}", few_shots(train, draw)) for draw in range(DRAWS)]
        for column, rows in [*runs, (f"{title}, all", train)]:
            for name in (OURS, *PEERS):
                started = now()
                head = EmbeddingClassifier().fit(*rows) if name == OURS else None
                scorer = head.predict_proba if head else tuned(name, *rows)
                tables["Seconds to tune and fit"][name][column].append(now() - started)
                scores = scorer(test.X)
                accuracy = 100 * (scores.argmax(1) == test.y).mean()
                tables["Test accuracy, %"][name][column].append(accuracy)
                if name in (OURS, PROBE):
                    pair = torch.from_numpy(scores), torch.from_numpy(test.y)
                    error = 100 * float(multiclass_calibration_error(*pair, scores.shape[1]))
                    tables["Calibration error, %"][name][column].append(error)
                if head:
                    threshold = np.quantile(head._state.head.thresholds, 0.05)
                    share = 100 * (head.score_samples(test.X) < threshold).mean()
                    tables["Test rows flagged at reject=0.05, %"][name][column].append(share)
    for title, table in tables.items():
        rows = [{title: name} | {c: mean(v) for c, v in row.items()} for name, row in table.items()]
        print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n", flush=True)


def mean(values: list[float]) -> str:
    return f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if values[1:] else "")


def seeds(sets: dict[str, list[Split]]) -> None:
    for title, (train, test) in sets.items():
        scores = [EmbeddingClassifier(random_state=s).fit(*train).score(*test) for s in range(5)]
        print(f"{title} over five seeds: {min(scores):.1%} to {max(scores):.1%}")


def unknown_queries(train: Split, test: Split) -> None:
    with (data_dir() / SETS["CLINC150"] / "unknown.csv").open(encoding="utf-8") as file:
        unknown = normalize(TEXTS.embed_all([row["text"] for row in csv.DictReader(file)]))
    T = np.concatenate([test.X, unknown])
    head = EmbeddingClassifier().fit(*train)
    scores = {
        "score_samples": head.score_samples(T),
        "the nearest training row": (T @ train.X.T).max(1),
        "the probe's maximum softmax": tuned(PROBE, *train)(T).max(1),
        "our own maximum softmax": head.predict_proba(T).max(1),
        "Mahalanobis distance": mahalanobis(*train, T),
    }
    for name, score in scores.items():
        print(f"AUROC of {name}: {roc_auc_score(np.arange(len(T)) < len(test.y), score):.1%}")
    threshold = np.quantile(head._state.head.thresholds, 0.05)
    print(f"Unknown queries flagged: {(head.score_samples(unknown) < threshold).mean():.1%}")


def updates(train: Split, test: Split) -> None:
    batches = np.random.default_rng(0).permutation(len(train.y)) % 10
    groups = train.y * 10 // (train.y.max() + 1)
    for name, parts in {"groups of classes": groups, "random batches": batches}.items():
        head = EmbeddingClassifier()
        for part in range(10):
            head = deepcopy(head.partial_fit(*train.take(parts == part)))  # which drops the rows
        print(f"CLINC150 in ten {name}, stored after each: {summary(head, test)}")
    head, few = EmbeddingClassifier().fit(*train.take(groups > 0)), few_shots(train, 0)
    head.partial_fit(*few.take(np.isin(few.y, train.y[groups == 0])))
    is_new = np.isin(test.y, train.y[groups == 0])
    new, old = (head.score(*test.take(rows)) for rows in (is_new, ~is_new))
    print(f"A tenth of the classes added by {SHOTS} rows: {new:.1%} on those, {old:.1%} on others")


def summary(head: EmbeddingClassifier, test: Split) -> str:
    pair = torch.from_numpy(head.predict_proba(test.X)), torch.from_numpy(test.y)
    error = multiclass_calibration_error(*pair, len(head.classes_))
    share = (head.score_samples(test.X) < np.quantile(head._state.head.thresholds, 0.05)).mean()
    return f"{head.score(*test):.1%}, calibration error {error:.1%}, flagged {share:.1%}"


def removals(train: Split, test: Split) -> None:
    n_classes, random = train.y.max() + 1, np.random.default_rng(0)
    noise = Split(random.normal(size=train.X.shape), n_classes + np.arange(len(train.y)) % 20)
    with_noise = Split(*map(np.concatenate, zip(train, noise, strict=True)))
    cases = ("half of the classes", train, n_classes // 2), ("noise", with_noise, n_classes)
    for name, rows, n_kept in cases:
        with TemporaryDirectory() as folder:
            old, new = sgai.save(EmbeddingClassifier().fit(*rows), folder), Path(folder, "new")
            update_file(old, None, new, [str(k) for k in range(n_kept, rows.y.max() + 1)])
            network, (X, y) = sgai.load(new), test.take(test.y < n_kept)
        accuracy = (network(torch.from_numpy(X)).argmax(1).numpy() == y).mean()
        fresh = EmbeddingClassifier().fit(*train.take(train.y < n_kept)).score(X, y)
        print(f"CLINC150 after removing {name}: {accuracy:.1%}; never given them: {fresh:.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(hardware(), end="\n\n")
    sets = {title: read(folder) for title, folder in SETS.items()}
    seeds(sets)
    unknown_queries(*sets["CLINC150"])
    updates(*sets["CLINC150"])
    removals(*sets["CLINC150"])
    compare(sets)
