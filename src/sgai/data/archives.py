"""Lists and opens files in folders and archives alike, by paths such as titanic.zip/train.csv."""

import bz2
import gzip
import logging
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from sgai._utils.errors import InputError, naming_path, unreadable

COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$")
ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)

SYSTEM_FILES = ("__MACOSX", "Thumbs.db", "desktop.ini")


def open_zstd(file: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa  # only tables need it

    return BufferedReader(pa.CompressedInputStream(file, "zstd"))


# By a file's first bytes, since x.parquet.gz is often plain Parquet, and browsers unpack x.csv.gz.
DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": open_zstd,
}


class Member(NamedTuple):
    n_bytes: int
    open: Callable[[], Any]


def format_of(path: Path) -> str:
    """
    >>> format_of(Path("Iris.CSV.gz"))
    'csv'
    """
    return Path(COMPRESSED.sub("", path.name.lower())).suffix.removeprefix(".")


def is_archive(path: Path) -> bool:
    return ARCHIVE.search(path.name) is not None and not path.is_dir()


def archive_of(path: Path) -> Path | None:
    return next(filter(is_archive, path.parents), None)


def archive_at(path: Path) -> Path | None:
    """`path` itself if it is an archive, or else the archive that it leads into."""
    return path if is_archive(path) else archive_of(path)


def is_folder(path: Path) -> bool:
    """Whether `path` is a folder, an archive, or a folder in an archive."""
    if is_archive(path) or not archive_of(path):
        return is_archive(path) or path.is_dir()
    return files_in(path) not in ([], [path])


def require_existing(path: Path) -> None:
    if not (path.exists() or ((archive := archive_of(path)) and path in files_in(archive))):
        raise InputError(f"{path} does not exist")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed as it is read."""
    with ExitStack() as stack:
        if archive := archive_of(path):
            file = stack.enter_context(stack.enter_context(members_of(archive))[path].open())
        else:
            file = stack.enter_context(path.open("rb"))
        start = file.peek(10)
        for magic, decompress in DECOMPRESSORS.items():
            if re.match(magic, start):
                stack.enter_context(unreadable(path, "compressed file"))
                file = stack.enter_context(decompress(file))
        yield file


@contextmanager
def members_of(archive: Path) -> Iterator[dict[Path, Member]]:
    """Its regular files by path, without hidden ones and any whose name leads out of it."""
    require_existing(archive)
    with unreadable(archive, "archive"), open_bytes(archive) as file, ExitStack() as stack:
        if archive.suffix.lower() == ".zip":
            zipped = stack.enter_context(zipfile.ZipFile(file))
            members = {
                item.filename.replace("\\", "/"): Member(item.file_size, partial(zipped.open, item))
                for item in zipped.infolist()
            }
        else:
            tar = stack.enter_context(tarfile.open(fileobj=file))
            members = {
                item.name: Member(item.size, partial(tar.extractfile, item))
                for item in tar
                if item.isfile()
            }
        if archive.name in members:  # pandas gives the table in t.csv.tar.gz that same name
            members[ARCHIVE.sub("", archive.name)] = members.pop(archive.name)
        yield {archive / n.lstrip("/"): member for n, member in members.items() if is_visible(n)}


def is_visible(name: str) -> bool:
    return not name.endswith("/") and not any(map(is_hidden, PurePosixPath(name).parts))


def files_in(path: Path) -> list[Path]:
    """The visible files at any depth of a folder, an archive, or a folder in an archive."""
    if not (archive := archive_at(path)):
        return list(files_below(path))
    with members_of(archive) as members:
        return sorted(file for file in members if file.is_relative_to(path))


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A temporary folder with the files of an archive, or of a folder in one. Else `path`."""
    if not (archive := archive_at(path)):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, path.name)
        with members_of(archive) as members:
            wanted = {p: member for p, member in members.items() if p.is_relative_to(path)}
            if not wanted:
                raise InputError(f"{path} does not exist, or is empty")
            if (size := sum(m.n_bytes for m in wanted.values())) > shutil.disk_usage(folder).free:
                raise InputError(
                    f"{path} needs {size / 1e9:,.1f} GB to be unpacked in {tempfile.gettempdir()}: "
                    "make room, or set TMPDIR to a folder on a larger disk"
                )
            for name, member in wanted.items():
                target = root / name.relative_to(path)
                target.parent.mkdir(parents=True, exist_ok=True)
                with naming_path(folder), member.open() as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
        with reported_as(root, path):
            yield root


@contextmanager
def reported_as(copy: Path, original: Path) -> Iterator[None]:
    """Makes errors and log messages name the user's own path, and not its temporary copy."""

    def replace_path(record: logging.LogRecord) -> bool:
        record.msg, record.args = record.getMessage().replace(str(copy), str(original)), ()
        return True

    # A filter on the package's own logger would not see the records of those below it.
    loggers = [
        logging.getLogger(f"{__package__}.{n}") for n in ("image_folder", "labels", "limits")
    ]
    for logger in loggers:
        logger.addFilter(replace_path)
    try:
        yield
    except InputError as error:
        raise type(error)(error.args[0].replace(str(copy), str(original))) from error
    finally:
        for logger in loggers:
            logger.removeFilter(replace_path)


def is_hidden(name: str) -> bool:
    """Excel keeps ~$book.xlsx beside a workbook while that is open."""
    return name.startswith((".", "~$")) or name in SYSTEM_FILES


def visible_entries(folder: Path) -> list[Path]:
    entries = (path for path in folder.iterdir() if not is_hidden(path.name))
    return sorted(entries, key=lambda path: path.name)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible_entries(folder) if path.is_dir()]


def files_below(folder: Path) -> Iterator[Path]:
    for path in visible_entries(folder):
        if not path.is_dir():
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up would loop
            yield from files_below(path)
