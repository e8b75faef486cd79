"""The hand-ins among files, folders and zip files, each with the modules that it imports.

Checked code never opens these folders. It is handed the text that is gathered here.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import io
import os
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from .reading import MAX_FILE_BYTES, NOTEBOOKS, Unusable, cells_of

SUFFIXES = (".py", ".py.txt", *NOTEBOOKS)
OTHER_ARCHIVES = (".rar", ".7z", ".tar", ".tar.gz", ".tgz")
MAX_ZIP_BYTES = 2_000_000_000  # of the scripts, notebooks and inner zip files in one, unpacked
MAX_ZIP_FILES = 20_000
MAX_ZIP_DEPTH = 3  # a course platform's export holds the learners' own zip files
MAX_HELPERS = 50
IMPORT = re.compile(r"(?m)(?:^|[;:])[ \t]*(?:from +(\.*)([\w.]*) +)?import +([\w., ]+|\*|\()")

Reader = Callable[[str], bytes]  # gives the file at a path, or raises Unusable


@dataclass
class HandIn:
    name: str  # as it is shown
    path: str
    read: Reader  # for this file and those that it may import
    named: bool = False  # on the command line, not found in a folder
    counts: bool = True  # False for a folder without code, which may be nobody's

    def sources(self) -> dict[str, dict[int, str]]:
        """Its own code first, and then that of the modules beside it that it imports."""
        if self.name.lower().endswith(OTHER_ARCHIVES):
            raise Unusable("this kind of archive is not read: unpack it, or hand in a .zip")
        found, paths = {self.path: cells_of(self.path, self.read(self.path))}, [self.path]
        for path in paths:
            for wanted in _imported(path, "\n".join(found[path].values())):
                if wanted not in found and len(found) <= MAX_HELPERS:
                    with contextlib.suppress(Unusable):
                        found[wanted] = cells_of(wanted, self.read(wanted))
                        paths.append(wanted)
        return found


def _imported(path: str, text: str) -> Iterator[str]:
    for dots, module, names in IMPORT.findall(text):
        parts = [part.split()[0] for part in names.split(",") if part.strip()]
        for name in [module, *[f"{module}.{part}".lstrip(".") for part in parts]]:
            yield from candidates(path, name, len(dots))


def candidates(importer: str, module: str, level: int) -> Iterator[str]:
    """Where a module may lie: beside the file, or in a package that the file is part of."""
    folders, parts = importer.split("/")[:-1], module.split(".")
    bases = [folders[: len(folders) - max(level - 1, 0)]]
    bases += [folders[:n] for n in range(len(folders)) if folders[n] == parts[0]]
    if all(part.isidentifier() for part in parts):
        yield from ("/".join([*base, *parts]) + ".py" for base in bases)
        yield "/".join([*folders, parts[-1]]) + ".py"


def gather(names: Iterable[str]) -> tuple[list[HandIn], list[str]]:
    """The hand-ins, and the names of the other files. ValueError if a name leads nowhere."""
    hand_ins: dict[str, HandIn] = {}
    others: list[str] = []
    for name in names:
        # cmd and PowerShell leave wildcards to the program.
        paths = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not paths:
            raise ValueError(f"there is no file or folder {name}")
        for top in map(Path, paths):
            for path in _files(top) if top.is_dir() else [top]:
                if path is top or _is_wanted(path.name):
                    for hand_in in _on_disk(path, path is top, others):
                        hand_ins.setdefault(hand_in.name, hand_in)
                else:
                    others.append(str(path))
    strays = _folders_without_code([*map(PurePath, hand_ins)], [*map(PurePath, others)])
    return [*hand_ins.values(), *strays], others


def _folders_without_code(code: list[PurePath], others: list[PurePath]) -> Iterator[HandIn]:
    """Someone who handed in only a PDF must not drop out of the list."""
    beside, above = {path.parent for path in code}, {x for path in code for x in path.parents}
    found = {}
    for path in others:
        bare = [folder for folder in path.parents if folder not in above]
        if code and bare and beside.isdisjoint(path.parents):
            found[str(bare[-1])] = path.name
    for folder, name in found.items():
        reason = f"it holds {name}, but no .py or .ipynb file"
        yield HandIn(folder, folder, functools.partial(_refuse, reason), counts=False)


def _is_litter(name: str) -> bool:
    """.ipynb_checkpoints, .venv, __MACOSX, __pycache__, ._name.py"""
    return name.startswith((".", "__")) or name == "site-packages"


def _is_wanted(name: str) -> bool:
    return name.lower().endswith((*SUFFIXES, ".zip", *OTHER_ARCHIVES))


def _files(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not _is_litter(name))
        yield from (Path(folder, name) for name in sorted(names) if not _is_litter(name))


def _on_disk(path: Path, named: bool, others: list[str]) -> Iterator[HandIn]:
    full = (path.resolve() if named else path.parent.resolve() / path.name).as_posix()
    home = Path(full).parent  # it may import from its own folder, or from the package around that
    while home != home.parent and (home.parent / "__init__.py").exists():
        home = home.parent

    def read(name: str) -> bytes:
        try:
            if os.path.islink(full) or not Path(os.path.realpath(name)).is_relative_to(home):
                raise Unusable("it is a link, which could lead to any file")
            if not os.path.isfile(name):
                raise Unusable("it is not a regular file")
            with open(name, "rb") as file:
                return _within_limit(file.read(MAX_FILE_BYTES + 1))
        except OSError as error:
            raise Unusable(f"it cannot be read: {error.strerror}") from None

    if path.name.lower().endswith(".zip") and not os.path.islink(full):
        yield from _in_zip(str(path), path, Allowance(MAX_ZIP_FILES, MAX_ZIP_BYTES), 1, others)
    else:
        yield HandIn(str(path), full, read, named)


def _within_limit(content: bytes) -> bytes:
    if len(content) > MAX_FILE_BYTES:
        raise Unusable(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    return content


def _refuse(reason: str, path: str) -> bytes:
    raise Unusable(reason)


@dataclass
class Allowance:
    """What is left of the limits, for a zip file and all those inside it."""

    files: int
    size: int


def _in_zip(
    name: str, content: Path | Callable[[], bytes], left: Allowance, depth: int, others: list[str]
) -> Iterator[HandIn]:
    """Nothing is unpacked to disk, so the names inside lead nowhere."""
    try:
        if depth > MAX_ZIP_DEPTH:
            raise Unusable(f"zip files are nested deeper than the limit of {MAX_ZIP_DEPTH}")
        archive = zipfile.ZipFile(content if isinstance(content, Path) else io.BytesIO(content()))
        members = {posixpath.normpath(x.filename.replace("\\", "/")): x for x in archive.infolist()}
        left.files -= len(members)
        is_litter = lambda path: any(_is_litter(p) for p in path.split("/") if p != "..")
        files = [
            path for path in sorted(members) if not (is_litter(path) or members[path].is_dir())
        ]
        members = {path: members[path] for path in files if _is_wanted(path)}
        left.size -= sum(min(member.file_size, MAX_FILE_BYTES) for member in members.values())
        if left.files < 0 or left.size < 0:
            limits = f"{MAX_ZIP_FILES:,} files or {MAX_ZIP_BYTES // 10**9} GB"
            raise Unusable(f"it holds more than the limit of {limits}")
        if not members:
            raise Unusable("it holds no .py or .ipynb file")
    except (Unusable, zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        start = "" if isinstance(error, Unusable) else "it cannot be read as a zip file: "
        yield HandIn(name, name, functools.partial(_refuse, f"{start}{error}"))
        return

    def read(path: str) -> bytes:
        if path not in members:
            raise Unusable("it is not in the zip file")
        try:
            with archive.open(members[path]) as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except Exception as error:  # each kind of compression has errors of its own
            locked = members[path].flag_bits & 1
            reason = "it needs a password" if locked else f"it cannot be unpacked: {error}"
            raise Unusable(reason) from None
        return _within_limit(content)

    others += [f"{name}/{path}" for path in files if path not in members]
    for path in members:
        if path.lower().endswith(".zip"):  # one learner's own, whose other files are their data
            yield from _in_zip(f"{name}/{path}", functools.partial(read, path), left, depth + 1, [])
        else:
            yield HandIn(f"{name}/{path}", path, read)
