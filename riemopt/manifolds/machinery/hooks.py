"""The table of a manifold's formulas, for the manifolds that are made of others."""

import abc
from typing import Any, Literal, NamedTuple, cast

from ..._core.trees import Tree
from .base import Manifold


class Hook(NamedTuple):
    join: Literal["parts", "sum", "hypot", "max", "min"] = "parts"
    """How the answers of several factors become one. Only "parts" keeps them all."""
    is_intrinsic: bool = False
    """Whether it takes only points and vectors, so that an isometry carries it over."""
    iterates: bool = False
    """Whether it may be long enough to deserve a kernel of its own."""


def _all(hook: Hook, names: str) -> dict[str, Hook]:
    return dict.fromkeys(names.split(), hook)


HOOKS = {
    **_all(Hook("parts", True, True), "_nearest_point _retract _step _inverse_retract"),
    **_all(Hook("parts", True, True), "_exp _log _parallel_transport"),
    **_all(Hook("parts", True), "_repair _project _transport _second_order_step"),
    **_all(Hook(), "_gradient _hessian _lower _whiten _unwhiten _rounding _nudged _nudged_back"),
    **_all(Hook(), "_as_ambient _egrad_from_parts"),
    **_all(Hook("sum"), "_inner _inner_across"),
    **_all(Hook("hypot"), "_norm _size _gradient_size _cost_rounding"),
    **_all(Hook("max"), "_length _gradient_scale _basis_slope"),
    "_uniform_point": Hook(iterates=True),
    "_dist": Hook("hypot", True),
    "_defect": Hook("max", True),
    "_boundary_distance": Hook("min"),
}


class Wrapper(Manifold):
    """A manifold whose formulas all go to `_forward`, but for those that it writes itself."""

    _defect = _nearest_point = _project = _hessian = cast(Any, None)  # set below
    _inner = _gradient = _lower = _transport = cast(Any, None)

    @abc.abstractmethod
    def _forward(self, name: str, *trees: Tree) -> Tree: ...


for _name in HOOKS:
    setattr(Wrapper, _name, lambda self, *trees, name=_name: self._forward(name, *trees))
