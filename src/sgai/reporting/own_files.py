"""Lets a command replace the reports and figures that it wrote before, but no user's file."""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from sgai._utils.errors import InputError
from sgai._utils.files import locked, write_atomically
from sgai.reporting.latex import OPENING

MANIFEST = ".report.sha256"  # the hashes of the files that the latest report wrote
# How each text file of a report begins, for a folder that has no manifest.
BEGINNINGS = {
    "report.html": rb"(?s).{0,5000}<h1>sgai report: ",
    "results.csv": rb"folder,state,",
    "differences.csv": rb"[^\n]*baseline,seeds,difference,low,high,p,p_holm",
    "results.tex": re.escape(OPENING.encode()),
}


def replace_report(folder: Path, files: Mapping[str, bytes | None]) -> None:
    """Writes `files` into `folder`. An earlier report's file whose content is now None goes."""
    with locked(folder / ".report.lock", f"another report on {folder}"):
        found = {name: (folder / name).read_bytes() for name in files if (folder / name).exists()}
        ours = reports_own(folder, found)
        if foreign := [name for name in found if files[name] is not None and name not in ours]:
            raise InputError(
                f"{folder / foreign[0]} is not as a report wrote it, and would be overwritten: "
                "move or rename it"
            )
        written = {name: content for name, content in files.items() if content is not None}
        # The old files are listed until they are gone, in case this process is killed.
        write_manifest(folder, [*written.values(), *(found[name] for name in ours)])
        (folder / "figures").mkdir(exist_ok=True)
        for name, content in written.items():
            write_atomically(folder / name, content)
        for name in ours - written.keys():
            (folder / name).unlink()
        write_manifest(folder, written.values())


def write_manifest(folder: Path, contents: Iterable[bytes]) -> None:
    lines = (f"{hashlib.sha256(content).hexdigest()}\n" for content in contents)
    write_atomically(folder / MANIFEST, "".join(lines).encode())


def reports_own(folder: Path, found: Mapping[str, bytes]) -> set[str]:
    if (folder / MANIFEST).exists():
        hashes = (folder / MANIFEST).read_text(errors="replace").split()
        return {name for name in found if hashlib.sha256(found[name]).hexdigest() in hashes}
    # As after an earlier release. Its page has a copy of each figure, but may omit that of times.
    ours = {name for name, start in BEGINNINGS.items() if re.match(start, found.get(name, b""))}
    page = found["report.html"] if "report.html" in ours else b""
    for name, content in found.items():
        is_png = page and name.endswith(".png") and is_plot(content)
        if is_png and (name == "figures/time_to_accuracy.png" or base64.b64encode(content) in page):
            ours |= {name, name.replace(".png", ".pdf")} & found.keys()
    return ours


def require_free_figure(output: Path, inputs: Iterable[Path | None]) -> None:
    """An output may replace an earlier plot, but no input, photograph or document."""
    if not output.exists():
        return
    if any(path and path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"output={output} would overwrite an input")
    if (content := output.read_bytes()) and not is_plot(content):
        raise InputError(f"output={output} exists and is not a plot: give another name")


def is_plot(content: bytes) -> bool:
    """Matplotlib signs its PNG, SVG and PDF files. A paper that embeds one has two signatures."""
    if content.startswith(b"%PDF"):
        return set(re.findall(rb"/Producer ?\((.{10})", content)) == {b"Matplotlib"}
    return b"Matplotlib v" in content[:1000]
