"""The estimators' time and memory on large made-up tables. Each size has a process of its own."""

import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from scipy import sparse

import sgai

TEST_ROWS = 5000


def table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """50 columns, of which 8 decide among 3 classes, by products, thresholds and a curve."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows + TEST_ROWS, 50))
    first = X[:, 0] * X[:, 1] + 2 * (X[:, 2] > 0.5) * (X[:, 3] < 0)
    scores = np.stack([first, np.sin(2 * X[:, 4]) + X[:, 5], np.abs(X[:, 6]) - X[:, 7] / 2], 1)
    return X, (3 * scores + random.gumbel(size=scores.shape)).argmax(1)


def quantity(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The same columns and terms, added up. The noise leaves an R² of 0.93 at best."""
    X = table(n_rows)[0]
    mean = X[:, 0] * X[:, 1] + 2 * (X[:, 2] > 0.5) * (X[:, 3] < 0) + np.sin(2 * X[:, 4]) + X[:, 5]
    return X, mean + np.random.default_rng(1).normal(0, 0.48, len(X))


def embeddings(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """200 round classes in 768 dimensions, on the unit sphere."""
    random = np.random.default_rng(0)
    y = np.arange(n_rows + TEST_ROWS) % 200
    X = 0.2 * random.normal(size=(200, 768))[y] + random.normal(size=(len(y), 768))
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y


def words(n_rows: int) -> tuple[sparse.csr_array, np.ndarray]:
    """60 of 100,000 words in a row, by Zipf's law with another tilt in each of 3 classes."""
    random = np.random.default_rng(0)
    y, n_words = np.arange(n_rows + TEST_ROWS) % 3, 100_000
    drawn = np.empty((len(y), 60), int)
    for k, usage in enumerate(random.lognormal(0, 0.3, (3, n_words)) / np.arange(10, n_words + 10)):
        drawn[y == k] = random.choice(n_words, drawn[y == k].shape, p=usage / usage.sum())
    places = np.arange(len(y)).repeat(60), drawn.ravel()
    return sparse.csr_array((np.ones(drawn.size, np.float32), places), (len(y), n_words)), y


def sentences(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A category of 20,000 values, sentences of 8 to 20 words, and 5 numbers. All bear on y."""
    random, count = np.random.default_rng(0), n_rows + TEST_ROWS
    letters, n_values = list("abcdefghijklmnopqrstuvwxyz"), 20_000
    lexicon = np.array(
        ["".join(random.choice(letters, random.integers(2, 10))) for _ in range(30_000)]
    )
    usage, effects = 1 / np.arange(5, len(lexicon) + 5), random.normal(0, 0.5, len(lexicon))
    drawn = random.choice(len(lexicon), (count, 20), p=usage / usage.sum())
    rows = [row[:length] for row, length in zip(drawn, random.integers(8, 21, count), strict=True)]
    X = pd.DataFrame(random.normal(size=(count, 5))).add_prefix("x")
    values = random.integers(n_values, size=count)
    scores = (
        X.x0 * X.x1
        + X.x2
        + 2 * random.normal(size=n_values)[values]
        + [effects[row].sum() for row in rows]
    )
    X["shop"], X["note"] = [f"S{v}" for v in values], [" ".join(lexicon[row]) for row in rows]
    return X, (scores + random.logistic(size=count) > 0).to_numpy()


def measure(kind: str, n_rows: int) -> None:
    makers = table, quantity, embeddings, words, sentences
    X, y = {make.__name__: make for make in makers}[kind](n_rows)
    model = sgai.AutoRegressor() if kind == "quantity" else sgai.AutoClassifier()
    started = time.perf_counter()
    model.fit(X[:n_rows], y[:n_rows])
    fitted = time.perf_counter()
    score = model.score(X[n_rows:], y[n_rows:])
    seconds = f"{fitted - started:.0f} | {time.perf_counter() - fitted:.2f}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    width = model.network_.output.in_features
    print(f"| {kind} | {n_rows:,} | {width:,} | {score:.3f} | {seconds} | {peak:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        print("| Data | Rows | Width | Accuracy or R² | Fit, s | Predict, s | GB |", flush=True)
        for case in (
            "table 50000",
            "table 500000",
            "quantity 50000",
            "quantity 500000",
            "embeddings 20000",
            "words 20000",
            "sentences 10000",
            "sentences 100000",
        ):
            subprocess.run([sys.executable, __file__, *case.split()], check=True)
