"""Versioned `.npz` files of plain arrays, written atomically."""

import contextlib
import os
import stat
import uuid
import zipfile
import zlib
from pathlib import Path

import numpy as np

FORMAT = 2
"""The newest that can be read."""

_VERSION_KEY = "riemopt_result_format"
_PER_MEMBER = ("cost", "grad_norm", "iterations", "status", "evaluations")
_SINGLE_VALUES = ("execution", "time", "compile_time", "parts")


def write(path: str | os.PathLike, arrays: dict[str, np.ndarray], version: int) -> None:
    """Whatever goes wrong, `path` holds either its old content or all of the new."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            _copy_permissions(target, draft)  # while it is still empty
            np.savez(file, allow_pickle=False, **{_VERSION_KEY: np.array(version)}, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the draft's
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    if not old.is_file():
        return
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if new.stat().st_gid != status.st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # these rights were meant for another group
    if new.stat().st_uid != status.st_uid:
        with contextlib.suppress(OSError):  # only root can give a file away
            os.chown(new, status.st_uid, -1)
    if stat.S_IMODE(new.stat().st_mode) != mode:  # some file systems have one mode, and refuse this
        new.chmod(mode)


def read(path: str | os.PathLike) -> dict[str, np.ndarray]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = {name: np.asarray(archive[name]) for name in archive.files}
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            ValueError,
            NotImplementedError,
            RuntimeError,
        ) as error:
            raise ValueError(f"{path} is damaged, or is no .npz file: {error}") from error
    version = arrays.pop(_VERSION_KEY, None)
    if version is None or version.shape or version.dtype.kind != "i":
        raise ValueError(f"{path} holds other arrays; expected a file from Result.save")
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this riemopt reads up to {FORMAT}; upgrade riemopt"
        )
    _check_shapes(path, arrays)
    return arrays


def _check_shapes(path: str | os.PathLike, arrays: dict[str, np.ndarray]) -> None:
    """All arrays must have the members that `cost` has. Missing ones are left to the caller."""
    if "cost" not in arrays:
        return
    batch = arrays["cost"].shape[:1]
    steps = arrays.get("history.cost", np.empty(0)).shape[-1:]
    for name, a in arrays.items():
        group, last = name.split(".")[0], name.split(".")[-1]
        if last in _SINGLE_VALUES:
            fits = a.shape == ()
        elif group == "x":
            fits = a.shape[: len(batch)] == batch
        elif group == "history":
            fits = a.shape == batch + steps
        else:
            fits = group not in _PER_MEMBER or a.shape == batch
        if not fits:
            raise ValueError(
                f"{path} is damaged: {name} has shape {a.shape}, which does not fit the other "
                f"arrays; cost has shape {arrays['cost'].shape}"
            )
