"""A batch of optimization problems: a manifold, callbacks and each member's data."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._core.arrays import (
    Array,
    as_array,
    check_unmasked,
    common_device,
    is_dask,
    is_dense,
    is_pandas,
    is_sparse,
    members_of,
    own_array,
)
from ._core.specs import checked
from ._core.trees import leaves, map_leaves
from .compiler import Tracer, Untraceable
from .manifolds import Manifold
from .objective.foreign import Bridge, JaxBridge, TorchBridge

Callback = Callable[..., Any]

_CALLBACKS = ("cost", "egrad", "ehess", "grad", "hess", "precondition")


class Problem:
    """Minimize `cost(x, *data, *shared)` over `manifold`, for each member of a batch.

    Args:
        manifold: where x lives.
        cost: returns one real number.
        egrad: `egrad(x, *data, *shared)`, the Euclidean gradient, shaped like x. Without it or
            `grad`, it is derived from `cost`, or else taken from differences of its values.
        ehess: `ehess(x, v, *data, *shared)`, the Euclidean Hessian applied to v. Without it or
            `hess`, it is derived from the gradient, or else taken from differences of gradients.
        data: arrays with one entry for each member along axis 0. Callbacks get one entry of each.
            They may be memory-mapped, or Dask arrays.
        shared: what all members have in common: dense or sparse arrays, or any other object.
            A callback that fails on a pandas DataFrame or Series gets its NumPy array instead.
        grad: the Riemannian gradient, in place of `egrad`.
        hess: the Riemannian Hessian applied to v, in place of `ehess`.
        precondition: `precondition(x, v, *data, *shared)`, a positive definite linear map of the
            tangent vector v that is roughly the inverse Hessian.
        start: the `x0` that `minimize` takes by default, or a function that makes it. That is
            called once, when the start is first needed.
        batched: if true, callbacks get many members at once along axis 0, and are called as they
            are. If false they must be pure, since they are traced once and not called again.

    Example:
        >>> ro.Problem(ro.Sphere(3), lambda x, a: x @ a @ x, data=(np.ones((10, 3, 3)),))
        Problem(Sphere(n=3, field='real'), 10 members)
    """

    def __init__(
        self,
        manifold: Manifold,
        cost: Callback,
        egrad: Callback | None = None,
        ehess: Callback | None = None,
        *,
        data: Sequence[Array] = (),
        shared: Sequence[Any] = (),
        grad: Callback | None = None,
        hess: Callback | None = None,
        precondition: Callback | None = None,
        start: Array | Callable[[], Array] | None = None,
        batched: bool = False,
    ) -> None:
        if not isinstance(manifold, Manifold):
            raise TypeError(f"manifold is {manifold!r}; expected one such as Stiefel(n, k)")
        _check_callbacks(
            batched,
            manifold._derivatives.ehess_needs_egrad,
            cost=cost,
            egrad=egrad,
            ehess=ehess,
            grad=grad,
            hess=hess,
            precondition=precondition,
        )
        for name, given in (("data", data), ("shared", shared)):
            if not isinstance(given, tuple | list):
                raise TypeError(f"{name} is a {type(given).__name__}; expected a tuple, as in (a,)")
        self.manifold, self.batched, self._start = manifold, bool(batched), start
        self.cost, self.egrad, self.ehess, self.grad, self.hess = cost, egrad, ehess, grad, hess
        self.precondition = precondition
        self.data = tuple(as_array(f"data[{i}]", a, lazy=True) for i, a in enumerate(data))
        self.shared = tuple(a.compute() if is_dask(a) else a for a in shared)
        for i, a in enumerate(self.data):
            if a.ndim == 0 or len(a) != len(self.data[0]):
                first = f" ({len(self.data[0])}, as data[0] has)" if i else ""
                raise ValueError(
                    f"data[{i}] has shape {a.shape}; expected one entry for each member along "
                    f"axis 0{first}. What all members have in common goes in `shared`"
                )
        self.arrays = [(f"data[{i}]", a) for i, a in enumerate(self.data)]
        """The arrays among `data` and `shared`, with their names."""
        for i, a in enumerate(self.shared):
            if is_dense(a) or is_sparse(a):
                self.arrays.append((f"shared[{i}]", a))
            else:
                check_unmasked(f"shared[{i}]", a)
        common_device(self.arrays)
        if any(map(is_pandas, self.shared)):
            for name in _CALLBACKS:
                if not isinstance(callback := getattr(self, name), _PandasFallback | None):
                    setattr(self, name, _PandasFallback(callback))

    @classmethod
    def from_torch(
        cls,
        manifold: Manifold,
        cost: Callback,
        data: Sequence[Array] = (),
        *,
        shared: Sequence[Any] = (),
        start: Any = None,
    ) -> "Problem":
        """A problem whose `cost(x, *data, *shared)`, of one member, is written in PyTorch.

        `torch.func` differentiates and batches it. `data`, `shared` and `start` may be tensors.
        """
        return cls._bridged(TorchBridge(manifold, cost, len(shared)), data, shared, start)

    @classmethod
    def from_jax(
        cls,
        manifold: Manifold,
        cost: Callback,
        data: Sequence[Array] = (),
        *,
        shared: Sequence[Any] = (),
        start: Any = None,
    ) -> "Problem":
        """A problem whose `cost(x, *data, *shared)`, of one member, is written in JAX.

        JAX differentiates, batches and compiles it. `data`, `shared` and `start` may be JAX arrays.
        Values that the cost closes over are read anew for each solve.
        """
        return cls._bridged(JaxBridge(manifold, cost, len(shared)), data, shared, start)

    @classmethod
    def _bridged(cls, bridge: Bridge, data: Any, shared: Any, start: Any) -> "Problem":
        derivatives: dict[str, Any] = {"egrad": bridge.egrad, "ehess": bridge.ehess}
        if isinstance(bridge.manifold, Manifold) and not bridge.manifold._derivatives.are_derivable:
            derivatives = {"grad": bridge.grad}
        data, shared = (
            tuple(map(own_array, a)) if isinstance(a, tuple | list) else a for a in (data, shared)
        )
        start = map_leaves(own_array, start)
        return cls(
            bridge.manifold,
            bridge.cost,
            data=data,
            shared=shared,
            start=start,
            batched=True,
            **derivatives,
        )

    def value(self, x: Any) -> Array:
        """The cost of each member at x, which is one point or one for each member.

        >>> float(ro.Problem(ro.Sphere(2), lambda x: x[0] + 2).value([1, 0]))
        3.0
        """
        return self._evaluated(0, x)

    def gradient(self, x: Any) -> Any:
        """The Riemannian gradient of each member at x, be it given, derived or from differences."""
        return self._evaluated(1, x)

    def hessian(self, x: Any, v: Any) -> Any:
        """The Riemannian Hessian of each member at x, applied to the tangent vector v."""
        return self._evaluated(2, x, v)

    def _evaluated(self, order: int, *given: Any) -> Any:
        from .objective.evaluation import evaluated  # which imports this module

        return evaluated(self, order, *given)

    def _for_one_solve(self) -> "Problem":
        """An equal problem whose JAX callbacks are traced once, and not on every call."""
        problem = self
        for name in _CALLBACKS:
            callback = getattr(self, name)
            if isinstance(bridge := getattr(callback, "__self__", None), JaxBridge):
                problem = self._with(self.data, lambda: self.start) if problem is self else problem
                setattr(problem, name, getattr(bridge.frozen(), callback.__name__))
        return problem

    @functools.cached_property
    def start(self) -> Array | None:
        with np.errstate(all="ignore"):
            return self._start() if callable(self._start) else self._start

    def __getstate__(self) -> dict[str, Any]:
        """With the start itself, since its function may be local, or hold a larger batch."""
        return {**vars(self), "_start": self.start}

    def __getitem__(self, members: Any) -> "Problem":
        """The problem of a slice, indices or a mask of members. An integer gives a batch of one."""
        if not self.data:
            raise TypeError("the problem has no data, and so no members to choose from")
        members = [members] if isinstance(members, int | np.integer) else members

        def start() -> Array | None:
            if self.start is None:
                return None
            form = self.manifold._point_specs
            return map_leaves(
                lambda spec, a: members_of(a, members) if a.ndim > len(spec.shape) else a,
                form,
                checked(self.manifold, form, "start", self.start, lazy=True),
            )

        return self._with([members_of(a, members) for a in self.data], start)

    def _with(self, data: Sequence[Array], start: Any = None) -> "Problem":
        """The same callbacks, for other members."""
        options = {name: getattr(self, name) for name in (*_CALLBACKS, "shared", "batched")}
        return Problem(self.manifold, data=data, start=start, **options)

    def __repr__(self) -> str:
        return f"Problem({self.manifold}{f', {len(self.data[0])} members' if self.data else ''})"


class _PandasFallback(functools.partial):
    """A callback that gets pandas objects as they are, or as arrays if it fails on those.

    pandas cannot compute with a traced x. It can with a real one, so the check of the trace against
    a real call catches any method that means something else on an array, such as `std`.
    """

    def __call__(self, /, *arguments: Any, **_: Any) -> Any:
        try:
            return super().__call__(*arguments)
        except (Exception, Untraceable) as error:
            if isinstance(x := leaves(arguments)[0], Tracer):
                x.recorder.refusal = None
            with contextlib.suppress(Exception, Untraceable):
                return super().__call__(*[a.to_numpy() if is_pandas(a) else a for a in arguments])
            if isinstance(error, Untraceable):
                error.args = (f"{error} (call .to_numpy() on a pandas object before it meets x)",)
            raise


def _check_callbacks(batched: bool, needs_egrad: bool, **callbacks: Callback | None) -> None:
    for name, callback in callbacks.items():
        if not callable(callback) and (callback is not None or name == "cost"):
            raise TypeError(f"{name} is a {type(callback).__name__}; expected a function")
    given = {name for name, callback in callbacks.items() if callback is not None}
    for name in ("grad", "hess"):
        if {name, f"e{name}"} <= given:
            raise ValueError(f"e{name} and {name} are both given; expected one of them")
    if batched and not given & {"egrad", "grad"}:
        raise ValueError(
            "the problem has no gradient, and none is derived with batched=True; expected egrad or "
            "grad, or a cost of one member"
        )
    if "ehess" in given and ("grad" in given or (needs_egrad and "egrad" not in given)):
        raise ValueError("ehess is given without egrad; expected egrad, or hess in place of ehess")
