"""A network as one `.npz` file, which `np.load` can read too.

Format version 1 holds the arrays `format` ("tinygraph.Network"), `format_version`, `activations`,
`l2`, and `W1`, `b1`, `W2`, ... A file may come from anywhere, and `np.load` allocates whatever its
headers claim. So every size is checked against the bytes that are really there before it is used.
"""

from __future__ import annotations

import io
import math
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..common.files import replacing
from .passes import ACTIVATIONS

FORMAT, VERSION = "tinygraph.Network", 1
MAX_LAYERS = 1000
MAX_BYTES = 1 << 30
MAX_INDEX_BYTES = 1 << 20  # of the archive's table of contents
MAX_UNPACKING = 20  # weights hardly compress, so an archive that unpacks further is a zip bomb
SMALL = 1 << 24  # ... or, below this many bytes, a harmless network of zeros

# The layers, the activations, l2 and the parameters' values.
Contents = tuple[list[int], list[str], float, dict[str, np.ndarray]]


class _Refused(Exception):
    """Its message continues "cannot load FILE: "."""


def write(
    path: str | os.PathLike[str],
    activations: Sequence[str],
    l2: float,
    values: Mapping[str, np.ndarray],
) -> None:
    size = sum(value.nbytes for value in values.values())
    if len(activations) > MAX_LAYERS or size > MAX_BYTES - MAX_INDEX_BYTES:
        raise ValueError(f"cannot save {path}: the limit is {MAX_LAYERS} layers and 1 GiB")
    arrays: dict[str, Any] = {"format": FORMAT, "format_version": VERSION}
    arrays.update(activations=list(activations), l2=float(l2), **values)

    try:
        with replacing(path) as file:
            np.savez(file, **arrays)
            with zipfile.ZipFile(file) as archive:
                _network(archive)  # what `read` would refuse must never replace a good file
    except (ValueError, _Refused) as reason:
        raise ValueError(f"cannot save {path}: {reason}") from None


def read(path: str | os.PathLike[str]) -> Contents:
    size = os.stat(path).st_size
    if not os.path.isfile(path):
        raise ValueError(f"cannot load {path}: it is not a file")
    with _File(io.FileIO(path)) as file:
        try:
            with _open_archive(file, size) as archive:
                return _network(archive)
        except _Refused as refusal:
            raise ValueError(f"cannot load {path}: {refusal}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy report damage in a dozen types
            raise ValueError(f"cannot load {path}: the file is damaged ({error!s:.200})") from error


class _File(io.BufferedReader):
    """`zipfile` takes the table of contents in one read, and parses it however long it is."""

    longest_read = MAX_INDEX_BYTES

    def read(self, size: int | None = -1) -> bytes:
        if size and size > self.longest_read:
            raise _Refused(f"it lists more arrays than the limit of {MAX_LAYERS} layers allows")
        return super().read(size)


def _open_archive(file: _File, size: int) -> zipfile.ZipFile:
    if file.read(2) != b"PK":
        raise _Refused("it is not a network saved by tinygraph" if size else "the file is empty")
    if size > MAX_BYTES:
        raise _Refused("it is larger than the limit of 1 GiB")
    archive = zipfile.ZipFile(file)
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > min(MAX_BYTES, max(SMALL, MAX_UNPACKING * size)):
        raise _Refused(
            f"its {size:,} bytes would unpack to {unpacked:,}, past the limit of {MAX_UNPACKING} "
            "times its size and 1 GiB"
        )
    file.longest_read = MAX_BYTES
    return archive


def _network(archive: zipfile.ZipFile) -> Contents:
    if "format.npy" not in archive.namelist() or _array(archive, "format", "U", 0) != FORMAT:
        raise _Refused("it is not a network saved by tinygraph")
    version = _array(archive, "format_version", "iu", 0)
    if version > VERSION:
        raise _Refused(
            f"its format version {version} is newer than the {VERSION} that this tinygraph reads: "
            "upgrade tinygraph"
        )
    _expect(version == VERSION, f"there is no format version {version}")

    names = _array(archive, "activations", "U", 1)
    if len(names) > MAX_LAYERS:
        raise _Refused(f"it has {len(names):,} layers, past the limit of {MAX_LAYERS}")
    activations = names.tolist()
    _expect(activations and set(activations) <= set(ACTIVATIONS), "its activations are unknown")
    l2 = float(_array(archive, "l2", "fiu", 0))
    _expect(0 <= l2 < np.inf, f"l2 is {l2}")

    values: dict[str, np.ndarray] = {}
    layers: list[int] = []
    for l in range(1, len(activations) + 1):
        W = values[f"W{l}"] = _array(archive, f"W{l}", "f", 2)
        b = values[f"b{l}"] = _array(archive, f"b{l}", "f", 2)
        layers = layers or [W.shape[1]]
        fits = W.size and W.shape[1] == layers[-1] and b.shape == (len(W), 1)
        _expect(fits, f"W{l} of shape {W.shape} and b{l} of shape {b.shape} do not fit")
        layers.append(len(W))
    for name, value in values.items():
        _expect(value.itemsize in (4, 8), f"{name} has the dtype {value.dtype}")
        same = value.dtype == (first := values["W1"].dtype)
        _expect(same, f"{name} has the dtype {value.dtype}, but W1 has {first}")
        _expect(np.isfinite(value).all(), f"{name} holds NaN or infinity")
    _expect(activations[-1] != "softmax" or layers[-1] > 1, "its softmax has one unit")
    _expect(len(archive.infolist()) == 4 + len(values), "it holds arrays that belong to no layer")
    return layers, activations, l2, values


def _array(archive: zipfile.ZipFile, name: str, kinds: str, ndim: int) -> np.ndarray:
    """One array, if its dtype is of one of the `kinds`. Pickled objects are of none."""
    _expect(f"{name}.npy" in archive.NameToInfo, f"{name} is missing")
    member = archive.getinfo(f"{name}.npy")
    # Only these two methods stop unpacking at the number of bytes asked for.
    bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    _expect(bounded, f"{name} is compressed in a way that NumPy does not use")
    with archive.open(member) as stream:
        content = stream.read(member.file_size)  # which also checks the CRC

    header = io.BytesIO(content)
    _expect(np.lib.format.read_magic(header) == (1, 0), f"{name} has an unknown header")
    with warnings.catch_warnings(action="ignore"):
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(header, max_header_size=256)
    _expect(dtype.kind in kinds and len(shape) == ndim, f"{name} is {dtype} of shape {shape}")
    entries = np.frombuffer(content, dtype, offset=header.tell())
    whole = entries.size == math.prod(shape)
    _expect(whole, f"{name} claims the shape {shape} but has {entries.size} entries")
    array = entries.reshape(shape, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)


def _expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
