"""Keep checked code to its temporary folder.

Python's audit hook works on every system, and gives a clear error. Code that sets out to get round
it can, so on Linux the kernel's Landlock holds the same rules, and cannot be undone.
"""

from __future__ import annotations

import contextlib
import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import numpy as np

MEMORY_BYTES = 4 << 30
FILE_BYTES = 100_000_000
SYSTEM = (
    "/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache",
    "/usr/share/fonts", "/usr/share/fontconfig", "/etc/fonts", "/var/cache/fontconfig",
    "/usr/share/zoneinfo", "/sys/devices/system/cpu", "/proc/cpuinfo", "/dev/urandom",
)  # fmt: skip
# Audit events, by the first word or by the whole name.
FORBIDDEN = {
    "socket": "open a connection",
    **dict.fromkeys(
        ["subprocess", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn",
         "os.spawn", "os.startfile", "_winapi", "_posixsubprocess"], "start a program"),
    **dict.fromkeys(["os.kill", "os.killpg", "signal", "resource.prlimit"], "signal a process"),
    **dict.fromkeys(
        ["ctypes.dlsym", "ctypes.call_function", "winreg", "sqlite3"], "call the system directly"),
    **dict.fromkeys(["os.link", "os.symlink", "os.chdir"], "make links or change its folder"),
}  # fmt: skip
READS = {"os.listdir", "os.scandir"}
WRITES = {
    "os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate", "os.chmod", "os.chown",
    "os.utime", "os.chflags", "os.setxattr", "os.removexattr",
}  # fmt: skip


def environment(folder: str) -> dict[str, str]:
    """Only what Python needs to start."""
    needed = ("SYSTEMROOT", "PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    kept = {name: os.environ[name] for name in needed if name in os.environ}
    kept |= dict.fromkeys(["HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP"], folder)
    # One thread, since Landlock binds only the thread that asks for it and those it starts.
    kept |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    return kept | {"PYTHONUTF8": "1", "PYTHONHASHSEED": "0", "MPLBACKEND": "agg"}


def installed() -> list[str]:
    """The folders of Python and its packages. A folder that is merely on the path is not one."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    folders += [os.path.join(sys.base_prefix, name) for name in ("lib", "DLLs", "Library")]
    folders += [os.path.dirname(np.__path__[0]), str(Path(__file__).parent.parent)]
    return [f for f in dict.fromkeys(folders) if os.path.exists(f) and f != sys.prefix]


def confine(folder: str, packages: Sequence[str]) -> None:
    """For the rest of this process: write only in `folder`, and read only that and `packages`."""
    writable = [os.path.realpath(folder), os.devnull]
    readable = [os.path.realpath(path) for path in (*packages, *SYSTEM) if os.path.exists(path)]
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES, FILE_BYTES))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    if sys.platform == "linux":
        _landlock(writable, readable)
    _audit(tuple(writable), (*writable, *readable))


def _landlock(writable: Sequence[str], readable: Sequence[str]) -> None:
    """Where the kernel has Landlock, a failure to apply it is an error, and nothing is run."""
    from py_landlock import AccessFs, Landlock, LandlockError, get_abi_version

    try:
        get_abi_version()
    except (LandlockError, OSError):  # an old kernel, or a container that forbids the call
        return
    rules = Landlock(strict=False)  # as much as this kernel knows
    for path in *readable, *writable:
        if os.path.isdir(path):
            (rules.allow_read_write if path in writable else rules.allow_read)(path)
        else:  # the kernel refuses the rights of a folder for a file
            write = AccessFs.WRITE_FILE if path in writable else AccessFs(0)
            rules.add_path_rule(path, access=AccessFs.READ_FILE | write)
    rules.apply()


def _audit(writable: tuple[str, ...], readable: tuple[str, ...]) -> None:
    os.close(first_free := os.open(os.devnull, os.O_RDONLY))

    def require(path: object, folders: tuple[str, ...], verb: str) -> None:
        # A made-up number in place of a file's name would open, and then close, the result's pipe.
        if isinstance(path, int) and path < first_free:
            raise OSError(f"{path} is not the name of a file")
        if isinstance(path, str | bytes | os.PathLike) and path != os.devnull:
            real = Path(os.path.realpath(os.fsdecode(path)))
            if not any(real.is_relative_to(folder) for folder in folders):
                raise PermissionError(f"checked code may not {verb} outside its temporary folder")

    def hook(event: str, args: tuple[object, ...]) -> None:
        if event == "open":
            writes = isinstance(args[2], int) and args[2] & (
                os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
            )
            require(args[0], *((writable, "write") if writes else (readable, "read")))
        elif event in READS:
            require(args[0], readable, "read")
        elif event in WRITES:
            for path in args[: 2 if event == "os.rename" else 1]:
                require(path, writable, "write")
        elif deed := FORBIDDEN.get(event) or FORBIDDEN.get(event.partition(".")[0]):
            raise PermissionError(f"checked code may not {deed}")

    sys.addaudithook(hook)
