"""Where arrays live and what they hold: devices, namespaces and dtypes."""

import contextlib
import re
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array, or the compiler's tracer for one."""

Shape: TypeAlias = tuple[int, ...]

CPU = -1
"""A device is this, or the number of a GPU."""

_DLPACK_CUDA = 2


class Traced:
    """The base of the compiler's tracers, which stand for one member's array."""

    __slots__ = ()
    recorder: Any
    shape: Shape


def member_shape(a: Array) -> Shape:
    return a.shape if isinstance(a, Traced) else a.shape[1:]


def is_cupy(a: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(a, cupy.ndarray)


def is_dask(a: object) -> bool:
    dask = sys.modules.get("dask.array")
    return dask is not None and isinstance(a, dask.Array)


def is_dense(a: object) -> bool:
    return isinstance(a, np.ndarray) or is_cupy(a)


def is_sparse(a: object) -> bool:
    return hasattr(a, "tocsr")


def is_pandas(a: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(a, pandas.DataFrame | pandas.Series)


def namespace(device: int) -> ModuleType:
    if device == CPU:
        return np
    import cupy

    return cupy


def device_of(a: Array) -> int:
    if isinstance(a, np.ndarray):
        return CPU
    if is_cupy(a):
        return a.data.device_id
    if isinstance(a, tuple):
        return device_of(a[0])
    return a.data.device.id if is_sparse(a) and is_cupy(getattr(a, "data", None)) else CPU


def device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


def parse_device(name: str) -> int:
    """The device that "cpu", "cuda" (CuPy's current GPU) or "cuda:1" names."""
    if name == "cpu":
        return CPU
    match = re.fullmatch(r"cuda(?::(\d+))?", name) if isinstance(name, str) else None
    if match is None:
        raise ValueError(f"device is {name!r}; expected 'cpu', 'cuda' or 'cuda:<number>'")
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"device={name!r} needs CuPy: install riemopt with the extra cuda12 or cuda13"
        ) from error
    device = int(match[1]) if match[1] else cupy.cuda.Device().id
    if device >= (count := cupy.cuda.runtime.getDeviceCount()):
        raise ValueError(f"device is {name!r}; expected a GPU number below {count}")
    return device


def common_device(named: Iterable[tuple[str, Array]]) -> int | None:
    """The one device that these arrays are on, or None if there are none."""
    first, device = "", None
    for name, a in named:
        here = device_of(a)
        if device is None:
            first, device = name, here
        elif here != device:
            raise ValueError(
                f"{name} is on {device_name(here)} but {first} is on {device_name(device)}; "
                "expected all arrays on one device"
            )
    return device


def working_on(device: int) -> contextlib.AbstractContextManager[Any]:
    """Make this GPU current. On the CPU, let NaN and inf arise silently, as they do on a GPU."""
    return np.errstate(all="ignore") if device == CPU else namespace(device).cuda.Device(device)


def to_host(a: Array) -> Array:
    return to_device(a, CPU)


def to_device(a: Array, device: int) -> Array:
    """Dense or sparse arrays on `device`, which must be current. No copy if they are there."""
    if isinstance(a, tuple):
        return tuple.__new__(type(a), [to_device(part, device) for part in a])
    if is_dask(a):
        return to_device(a.compute(), device)
    if device_of(a) == device:
        return a
    if device == CPU:
        return a.get()
    if is_sparse(a):
        import cupyx.scipy.sparse
        import scipy.sparse

        # CuPy has no sparse integers. This is the least float that NumPy would promote them to.
        dtype = np.promote_types(a.dtype, np.float32)
        host = scipy.sparse.csr_matrix(to_host(a)).astype(dtype, copy=False)
        return cupyx.scipy.sparse.csr_matrix(host)
    check_unmasked("an array for the GPU", a)
    return namespace(device).asarray(to_host(a), order="C", blocking=True)


def members_of(a: Array, members: Any) -> Array:
    """`a[members]`, for an integer, a slice, or indices or a mask on any device."""
    with working_on(device := device_of(a)):
        if isinstance(members, int | np.integer | slice):
            return a[members]
        chosen = np.asarray(to_host(members))
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
            raise IndexError(
                f"members are {members!r}; expected a slice, or a row of indices or booleans"
            )
        # NumPy checks the bounds, where CuPy would wrap around.
        return a[to_device(np.arange(len(a))[chosen if chosen.size else slice(0)], device)]


def own_array(value: Any) -> Any:
    """A PyTorch or JAX array as a NumPy or CuPy view of the same memory. Anything else as it is."""
    if is_dense(value) or not hasattr(value, "__dlpack__"):
        return value
    if _is_tensor(value):
        value = value.detach().resolve_conj().resolve_neg()
    kind, number = value.__dlpack_device__()
    return namespace(number if kind == _DLPACK_CUDA else CPU).from_dlpack(value)


def _is_tensor(a: object) -> bool:
    return hasattr(a, "resolve_conj")


def hides_masks(value: object) -> bool:
    """Whether it is a list or tuple with masked entries at any depth, which NumPy would unmask."""
    if not isinstance(value, list | tuple):
        return False
    kinds = set(map(type, value))  # so that a long list of numbers needs no loop in Python
    if not any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in kinds):
        return False
    return any(
        np.ma.is_masked(part) if np.ma.isMaskedArray(part) else hides_masks(part) for part in value
    )


def check_unmasked(name: str, value: Any) -> None:
    if np.ma.isMaskedArray(value._meta if is_dask(value) else value) or hides_masks(value):
        raise TypeError(
            f"{name} is a masked array, or holds some, and the masks would be lost; expected plain "
            "arrays, so call .filled(value) on each"
        )


def as_array(name: str, value: object, lazy: bool = False) -> Array:
    """A dense array of numbers; lists become NumPy arrays. If `lazy`, a Dask array stays one."""
    check_unmasked(name, value)
    try:
        a: Array = own_array(value) if _is_tensor(value) else value
        a = a if is_cupy(a) or (lazy and is_dask(a)) else np.asarray(a)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise TypeError(f"{name} is no array of numbers: {error}") from error
    if a.dtype.kind not in "biufc":
        raise TypeError(
            f"{name} is a {type(value).__name__} of dtype {a.dtype}; "
            "expected a dense NumPy or CuPy array of numbers"
        )
    return a if a.dtype.isnative else a.astype(a.dtype.newbyteorder("="))


def as_floats(name: str, value: object, lazy: bool = False) -> Array:
    """A dense array in single or double precision; integers and lists become float64."""
    a = as_array(name, value, lazy)
    if a.dtype.kind in "biu":
        return a.astype(np.float64)
    if a.dtype.char not in "fdFD":
        raise TypeError(f"{name} has dtype {a.dtype}; expected single or double precision")
    return a


def is_narrow(a: Any) -> bool:
    """Whether it is an array of float16, or of `ml_dtypes`' bfloat16 or a float8."""
    dtype = getattr(a, "dtype", None)
    plain = isinstance(dtype, np.dtype) and not isinstance(a, np.ma.MaskedArray)
    return plain and dtype.itemsize <= 2 and "float" in dtype.name  # type: ignore[union-attr]


def real_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def epsilon(a: Array) -> float:
    return 2.0**-23 if a.dtype.char in "fF" else 2.0**-52


def tiny(a: Array) -> float:
    """The least normal number of a's dtype."""
    return 2.0**-126 if a.dtype.char in "fF" else 2.0**-1022


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    if value < least:
        raise ValueError(f"{name} is {value}; expected at least {least}")
    return int(value)
