"""Imports a user's own modules, hashes their source, and keeps it fixed while a command runs.

Import paths come from a config or a call that the user wrote. Never pass one from a stored file.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import pkgutil
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import Distribution
from pathlib import Path
from types import CodeType
from typing import Any

from sgai._utils.errors import InputError, located

# Calls that load a module which no import statement names.
LOADING_CALLS = {"__import__", "import_module", "run_module", "run_path", "spec_from_file_location"}


def import_callable(key: str, path: str) -> Callable[..., Any]:
    """The function or class at `path`, which the user gave as the value of `key`."""
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's module, which may raise anything
        if path.endswith(".py"):
            raise InputError(f"{key}={path} is a file: write {path[:-3]}.NAME") from error
        raise InputError(f"{key}={path} cannot be imported: {located(error)}") from error
    if not callable(found):
        raise InputError(f"{key}={path} is neither a function nor a class")
    return found


def name_of(value: str | Callable[..., Any]) -> str:
    """A name as it is, or a callable's name in the form of an import path."""
    if isinstance(value, str):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    return re.sub(r"[^\w.]", "", f"{named.__module__}.{named.__qualname__}")


@dataclass(eq=False)
class Sources:
    """A snapshot of the user's files. On `sys.meta_path`, it serves imports from the snapshot."""

    contents: dict[Path, bytes] = field(default_factory=dict)
    modules: dict[str, Path] = field(default_factory=dict)
    digests: dict[str, str | None] = field(default_factory=dict)  # by import path

    def digest(self, import_path: str, *, imports: bool = True) -> str | None:
        """A hash of the user's modules that `import_path` leads to. None if there are none.

        With `imports`, the module is imported, as it may extend `sys.path` to find others.
        """
        if import_path not in self.digests:
            if (files := self.files_of(import_path)) and imports:
                with suppress(Exception):  # `import_callable` reports the error
                    pkgutil.resolve_name(import_path)
                files = self.files_of(import_path)
            # The hash ignores the folder's path and the line endings.
            texts = sorted((p.name, self.contents[p].replace(b"\r\n", b"\n")) for p in files)
            total = hashlib.sha256(repr(texts).encode()).hexdigest()
            self.digests[import_path] = total[:16] if files else None
        return self.digests[import_path]

    def files_of(self, import_path: str) -> set[Path]:
        """Follows all import statements, also those in functions that have not run yet."""
        files, seen, names = set(), {import_path}, [import_path]
        while names:
            for name, path in own_modules(names.pop()):
                path = self.modules.setdefault(name, path)
                if path in files:
                    continue
                files.add(path)
                nodes = syntax_nodes(self.read(path))
                package = name if path.stem == "__init__" else name.rpartition(".")[0]
                imported = set(imported_names(nodes, package))
                if any(map(is_loading_call, nodes)):  # it may load any file near it
                    near = [*path.parent.glob("*.py"), *path.parent.glob("[!.]*/*.py")]
                    imported |= {module_name(file, path.parent, package) for file in near}
                names += imported - seen
                seen |= imported
        return files

    def read(self, path: Path) -> bytes:
        if path not in self.contents:
            self.contents[path] = path.read_bytes()
        return self.contents[path]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (file := self.modules.get(name)) is None or file.suffix != ".py":
            return None
        loader = SnapshotLoader(name, str(file))
        loader.source = self.contents[file]
        return importlib.util.spec_from_file_location(name, file, loader=loader)


class SnapshotLoader(SourceFileLoader):
    """It ignores __pycache__, which misses an edit that keeps a file's size and date."""

    source: bytes

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source, self.path, "exec", dont_inherit=True)


def current_sources() -> Sources:
    """The running command's snapshot, or a new one outside a command."""
    return next((finder for finder in sys.meta_path if isinstance(finder, Sources)), Sources())


@contextmanager
def kept(sources: Sources) -> Iterator[None]:
    """Within the block, an edit to the user's files changes neither a hash nor what runs."""
    sys.meta_path.insert(0, sources)
    try:
        yield
    finally:
        sys.meta_path.remove(sources)


def own_modules(import_path: str) -> Iterator[tuple[str, Path]]:
    """The user's packages and module along a dotted name, found without importing them."""
    parts = import_path.split(".")
    folders: Sequence[str] | None = None
    for count in range(1, len(parts) + 1):
        name = ".".join(parts[:count])
        if parts[0] == "sgai" or not (spec := spec_of(name, folders)):
            return
        if spec.has_location and spec.origin and Path(spec.origin).is_file():
            if is_library(Path(spec.origin)):
                return
            yield name, Path(spec.origin)
        if not (folders := list(spec.submodule_search_locations or [])):
            return


def spec_of(name: str, folders: Sequence[str] | None) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):  # a module in `sys.modules` may have no spec
        if folders is None:
            return importlib.util.find_spec(name)
        # By its last part alone: a namespace package would look for its parent in `sys.modules`.
        spec = PathFinder.find_spec(last := name.rpartition(".")[2], folders)
        if spec and not spec.has_location:
            spec.submodule_search_locations = [str(Path(folder, last)) for folder in folders]
        return spec
    return None


def is_library(path: Path) -> bool:
    """Whether the file came with Python, or from a package index."""
    for site in path.parents:
        if site.name in ("site-packages", "dist-packages"):
            return path.relative_to(site).parts[0] not in installed_from_folders(site)
    return any(path.is_relative_to(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib"))


@cache
def installed_from_folders(site: Path) -> set[str]:
    """The top-level files and folders that `pip install FOLDER` has put in `site` (PEP 610)."""
    found = [Distribution.at(file.parent) for file in site.glob("*.dist-info/direct_url.json")]
    return {
        file.parts[0]
        for package in found
        # conda builds every package from a folder.
        if "dir_info" in (package.read_text("direct_url.json") or "")
        and "conda" not in (package.read_text("INSTALLER") or "")
        for file in package.files or []
    }


def syntax_nodes(source: bytes) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # a compiled module, or one whose import will fail
        return []


def imported_names(nodes: Sequence[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that leads out of its package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def is_loading_call(node: ast.AST) -> bool:
    function = getattr(node, "func", None)
    return getattr(function, "attr", getattr(function, "id", None)) in LOADING_CALLS


def module_name(file: Path, folder: Path, package: str) -> str:
    """
    >>> module_name(Path("lab/nets/wide.py"), Path("lab"), "lab")
    'lab.nets.wide'
    """
    parts = [package, *file.relative_to(folder).with_suffix("").parts]
    return ".".join(part for part in parts if part not in ("", "__init__"))


def takes(key: str, path: str, keyword: str) -> bool:
    """Whether the function that the option `key` names takes this keyword argument."""
    try:
        inspect.signature(import_callable(key, path)).bind_partial(**{keyword: None})
    except TypeError:
        return False
    return True


def with_keywords(key: str, path: str, keywords: Mapping[str, Any]) -> Callable[..., Any]:
    """The function that the option `key` names, with these keyword arguments."""
    function = import_callable(key, path)
    try:
        inspect.signature(function).bind("layer", "inputs", "labels", **keywords)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key}_args do not fit {key}={path}: {error}") from error
    bound = functools.partial(function, **keywords)
    vars(bound)["__module__"], _, vars(bound)["__qualname__"] = path.rpartition(".")
    return bound
