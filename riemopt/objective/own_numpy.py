"""A copy of a callback that has its own view of NumPy, SciPy and `math`.

NumPy's protocols hand a tracer most calls, but not `np.array([...])`, `np.zeros` or `a.dot(x)`, nor
those of SciPy's functions that are written in Python. The copy finds other things under its global
and closed-over names, so nothing changes for any other code or thread.
"""

import builtins
import functools
import inspect
import math
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import linalg
from ..compiler import DottingArray, Tracer, log_sum_exp

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_VIEWED = ("numpy", "scipy", "math")
_MAKERS = ("zeros", "ones", "empty", "full", "eye", "identity")


def _holds_tracer(value: Any) -> bool:
    is_nested = isinstance(value, list | tuple) and any(map(_holds_tracer, value))
    return is_nested or isinstance(value, Tracer)


def _packed(value: Any) -> Any:
    """Nested lists that hold tracers as one tracer."""
    if isinstance(value, Tracer) or not _holds_tracer(value):
        return value
    return np.stack([_packed(part) for part in value])


def _array(value: Any, dtype: Any = None, *, copy: bool = True) -> Any:
    a = _packed(value)
    return a.astype(dtype or a.dtype, copy=copy)


def _softmax(x: Any, axis: Any = None) -> Any:
    return np.exp(x - log_sum_exp(x, axis, keepdims=True))


def _block_diag(*arrays: Any) -> Any:
    blocks = [np.atleast_2d(a) for a in arrays]

    def beside(a: Any, b: Any) -> np.ndarray:
        return np.zeros((len(a), b.shape[1]), bool)

    pairs = list(enumerate(blocks))
    return np.block([[a if i == j else beside(a, b) for j, b in pairs] for i, a in pairs])


def _lengths(gaps: Any, metric: str) -> Any:
    if metric == "sqeuclidean":
        return np.sum(gaps * gaps, -1)
    orders = {"euclidean": 2, "cityblock": 1, "chebyshev": math.inf}
    return np.linalg.norm(gaps, orders[metric], -1)


def _pdist(x: Any, metric: str = "euclidean") -> Any:
    i, j = np.triu_indices(len(x), 1)
    return _lengths(x[i] - x[j], metric)


def _solve_triangular(a: Any, b: Any, *, lower: bool = False) -> Any:
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


_FOR_TRACERS: dict[str, Callable[..., Any]] = {
    "numpy.array": _array,
    "numpy.asarray": functools.partial(_array, copy=False),
    "scipy.special.logsumexp": lambda a, *args, **options: log_sum_exp(
        _packed(a), *args, **options
    ),
    "scipy.special.softmax": _softmax,
    "scipy.special.log_softmax": lambda x, axis=None: x - log_sum_exp(x, axis, keepdims=True),
    "scipy.linalg.block_diag": _block_diag,
    "scipy.linalg.solve_triangular": _solve_triangular,
    "scipy.linalg.cholesky": lambda a, lower=False: np.linalg.cholesky(a, upper=not lower),
    "scipy.spatial.distance.cdist": lambda a, b, metric="euclidean": _lengths(
        a[:, None] - b, metric
    ),
    "scipy.spatial.distance.pdist": _pdist,
    **{f"scipy.linalg.{name}": getattr(linalg, name) for name in ("expm", "logm", "sqrtm")},
    **{
        f"scipy.linalg.{name}": getattr(np.linalg, name)
        for name in "det eigvalsh inv norm pinv solve svdvals".split()
    },
    **{
        f"math.{name}": getattr(np, name)
        for name in """acos acosh asin asinh atan atan2 atanh cos cosh exp expm1 fabs hypot log
        log1p log2 log10 pow sin sinh sqrt tan tanh""".split()
    },
    "builtins.max": lambda *a: functools.reduce(np.maximum, a) if a[1:] else np.max(_packed(*a)),
    "builtins.min": lambda *a: functools.reduce(np.minimum, a) if a[1:] else np.min(_packed(*a)),
    "builtins.float": lambda a: a.reshape(()),
}


class _Switch:
    """Is one function for calls with tracers, and else another, whose attributes it has."""

    def __init__(self, usual: Any, for_tracers: Callable[..., Any]) -> None:
        self._usual, self._for_tracers = usual, for_tracers
        if usual is float:
            self.dtype = np.dtype(float)  # by which NumPy still takes it for one

    def __call__(self, *args: Any, **options: Any) -> Any:
        is_traced = _holds_tracer((*args, *options.values()))
        return (self._for_tracers if is_traced else self._usual)(*args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._usual)


class _Module:
    def __init__(self, module: types.ModuleType, view: Callable[[Any], Any]) -> None:
        self._module, self._view = module, view

    def __getattr__(self, name: str) -> Any:
        return self._view(getattr(self._module, name))


class OwnView:
    """`OwnView(trace)(value)` is what code that runs in this trace gets in place of the value."""

    def __init__(self, trace: Any) -> None:
        self._trace = trace
        self._known: dict[int, Any] = {}
        for path, function in _FOR_TRACERS.items():
            module, _, name = path.rpartition(".")
            if usual := getattr(sys.modules.get(module), name, None):
                self._known[id(usual)] = _Switch(usual, function)
        for maker in (getattr(np, name) for name in _MAKERS):
            self._known[id(maker)] = functools.partial(self._made, maker)
        self._known[id(np.array)] = _Switch(functools.partial(self._made, np.array), _array)

    def _made(self, maker: Callable[..., np.ndarray], *args: Any, **options: Any) -> Any:
        """A new array of floats is a tracer, so that it can be given traced entries."""
        a = (np.zeros if maker is np.empty else maker)(*args, **options)
        return self._trace.lift(a).copy() if a.dtype.kind in "fc" and a.size else a

    def __call__(self, value: Any) -> Any:
        if id(value) in self._known:
            return self._known[id(value)]
        if type(value) is np.ndarray:
            return value.view(DottingArray)
        if isinstance(value, types.ModuleType):
            is_viewed = value.__name__.partition(".")[0] in _VIEWED
            is_users = _is_users(value.__name__, getattr(value, "__file__", None))
            return _Module(value, self) if is_viewed or is_users else value
        if isinstance(value, types.FunctionType):
            is_users = _is_users(value.__module__ or "", value.__code__.co_filename)
            return self._copy(value) if is_users else value
        if isinstance(value, types.MethodType):
            return types.MethodType(self(value.__func__), value.__self__)
        if isinstance(value, functools.partial):
            options = {name: self(a) for name, a in value.keywords.items()}
            return type(value)(self(value.func), *map(self, value.args), **options)
        if isinstance(value, type(np.sum) | np.ufunc):
            return _Switch(value, functools.partial(_with_lists_packed, value))
        return value

    def _copy(self, function: types.FunctionType) -> types.FunctionType:
        names, old = {**vars(builtins), **function.__globals__}, function.__closure__ or ()
        cells = tuple(types.CellType() for _ in old)
        copy = types.FunctionType(function.__code__, names, None, function.__defaults__, cells)
        self._known[id(function)], copy.__kwdefaults__ = copy, function.__kwdefaults__
        names.update({n: self(names[n]) for n in {*_names_in(function.__code__)} if n in names})
        for cell, source in zip(cells, old):
            if source != types.CellType():  # or its variable has no value yet
                cell.cell_contents = self(source.cell_contents)
        return copy


def _with_lists_packed(function: Any, first: Any, *args: Any, **options: Any) -> Any:
    """For the first argument, unless it is meant to be several arrays."""
    takes_arrays = function.__name__.endswith(
        ("stack", "concatenate", "block", "multi_dot", "select")
    )
    return function(first if takes_arrays else _packed(first), *args, **options)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _is_users(module: str, path: str | None) -> bool:
    return bool(path) and not (
        module.partition(".")[0] == "riemopt" or f"{path}".startswith(_INSTALLED)
    )
