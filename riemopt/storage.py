"""Versioned `.npz` files of plain arrays, written atomically."""

import os
import uuid
import zipfile
import zlib
from pathlib import Path

import numpy as np

FORMAT = 2
"""The newest that can be read."""

_VERSION_KEY = "riemopt_result_format"


def write(path: str | os.PathLike, arrays: dict[str, np.ndarray], version: int) -> None:
    """Whatever goes wrong, `path` holds either its old content or all of the new."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            np.savez(file, allow_pickle=False, **{_VERSION_KEY: np.array(version)}, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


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
    return arrays
