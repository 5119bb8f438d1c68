"""Whole jobs on files that are read from disk. docs/benchmarks.md holds the results.

python scripts/benchmarks/streaming.py [--only npy parquet images classes] [--rows 4000000]
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import hardware
from PIL import Image
from tabulate import tabulate

from sgai._utils.memory import own_bytes

N_FEATURES, CHUNK_ROWS = 256, 50_000
Line = list[str]


def random_chunks(n_rows: int, n_classes: int = 10) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Gaussian classes in shuffled order, whose scales fall by a power law."""
    random = np.random.default_rng(0)
    scales = np.arange(1, N_FEATURES + 1, dtype="f4") ** -0.7
    scales = np.stack([random.permutation(scales) for _ in range(n_classes)])
    means = random.normal(0, 0.01, scales.shape).astype("f4")
    for start in range(0, n_rows, CHUNK_ROWS):
        y = random.permutation(min(CHUNK_ROWS, n_rows - start)) % n_classes
        yield random.standard_normal((len(y), N_FEATURES), "f4") * scales[y] + means[y], y


def write_npy(folder: Path, n_rows: int, n_classes: int = 10) -> list[str]:
    labels, header = [], {"descr": "<f4", "fortran_order": False, "shape": (n_rows, N_FEATURES)}
    with (folder / "X.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for X, y in random_chunks(n_rows, n_classes):
            file.write(X.data)
            labels.append(y)
    np.save(folder / "y.npy", np.concatenate(labels))
    return ["data=arrays", "data.path=X.npy"]


def write_parquet(folder: Path, n_rows: int) -> list[str]:
    names = [*map("x{}".format, range(N_FEATURES)), "label"]
    schema = pa.schema(zip(names, [pa.float32()] * N_FEATURES + [pa.int64()], strict=True))
    with pq.ParquetWriter(folder / "rows.parquet", schema, use_dictionary=False) as writer:
        for X, y in random_chunks(n_rows):
            writer.write_table(pa.table([*X.T.copy(), y], schema=schema))
    return ["data=table", "data.path=rows.parquet"]


def write_images(folder: Path, n_rows: int) -> list[str]:
    """Grey images of 64×64 pixels, each of which shows a row as 16×16 blocks."""
    rows = (pair for chunk in random_chunks(n_rows) for pair in zip(*chunk, strict=True))
    for i, (x, label) in enumerate(rows):
        (place := folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = (128 + 50 * x).clip(0, 255).astype("u1").reshape(16, 16)
        Image.fromarray(pixels).resize((64, 64), 0).save(place / f"{i}.png", compress_level=1)
    return ["data=folder", "data.path=images"]


def measured_job(folder: Path, title: str, *keys: str) -> Line:
    """The whole command, with the most memory that it held apart from mapped files."""
    with TemporaryDirectory(dir=folder) as output:
        line = [sys.executable, "-m", "sgai.train", "trainer.accelerator=cpu", "cache_gb=0"]
        line += ["protocol=zero_epoch", *keys, f"hydra.run.dir={output}"]
        started, most = time.perf_counter(), 0
        process = psutil.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        while process.poll() is None:
            with suppress(psutil.Error):
                most = max(most, own_bytes(process))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        if process.returncode:
            outcome = process.stderr.read().decode().strip().splitlines()[-1]
        else:
            result = json.loads(Path(output, "result.json").read_text())
            parts = ", ".join(f"{name} {value:.1f}" for name, value in result["seconds"].items())
            outcome = f"width {result['width']:,}, {result['test_accuracy']:.1%}; {parts}"
    cells = [title, " ".join(keys[2:]), f"{seconds:.1f}", f"{most / 1e9:.2f}", outcome]
    print(*cells, sep=" | ", file=sys.stderr, flush=True)
    return cells


def npy(folder: Path, n_rows: int) -> Iterator[Line]:
    for count in (n_rows // 10, n_rows):
        data, title = write_npy(folder, count), f"npy, {count:,} rows"
        for readout in ("gaussian", "ridge"):
            yield measured_job(folder, title, *data, f"readout={readout}")
    yield measured_job(folder, title, *data, "protocol=full", "epochs=1", "batch_size=512")


def parquet(folder: Path, n_rows: int) -> Iterator[Line]:
    for count in (n_rows // 10, n_rows):
        data = write_parquet(folder, count)
        yield measured_job(folder, f"Parquet, {count:,} rows", *data, "readout=gaussian")


def images(folder: Path, n_rows: int) -> Iterator[Line]:
    data = write_images(folder, n_rows // 20)
    yield measured_job(folder, f"{n_rows // 20:,} images", *data, "readout=gaussian")


def classes(folder: Path, n_rows: int) -> Iterator[Line]:
    data = write_npy(folder, 100_000, n_classes=5000)
    for keys in (["readout=ridge"], ["readout=ridge", "rank=1"], ["readout=gaussian", "rank=1"]):
        yield measured_job(folder, "npy, 5,000 classes of 20 rows", *data, *keys)


PARTS = {part.__name__: part for part in (npy, parquet, images, classes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rows", type=int, default=4_000_000)
    arguments = parser.parse_args()
    rows = []
    for name in arguments.only:
        with TemporaryDirectory() as folder:
            rows += PARTS[name](Path(folder), arguments.rows)
    print(
        tabulate(
            rows, ["Data", "Keys", "Seconds", "GB", "Outcome"], "github", disable_numparse=True
        )
    )
    print(f"\n{hardware()}")


if __name__ == "__main__":
    main()
