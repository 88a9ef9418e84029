"""A problem's cost, gradient and Hessian at given points, in the way that a solve gets them."""

from typing import Any

import numpy as np

from .._core import specs
from .._core.arrays import common_device, device_of, namespace, to_device, working_on
from .._core.trees import Tree, leaves, map_arrays
from ..problem import Problem
from .hessian import Hessian, times
from .sources import Source


def evaluated(problem: Problem, order: int, *given: Any) -> Tree:
    """The cost for order 0, the gradient for 1, and for 2 the Hessian at x along v."""
    m = problem.manifold
    forms = (m._point_specs, m._tangent_specs)[: len(given)]
    trees = tuple(specs.checked(m, form, name, a) for form, name, a in zip(forms, "xv", given))
    trees = specs.in_precision(forms, trees, dtype := specs.finest(trees))
    shapes = {*specs.batch_shapes(forms, trees), *(a.shape[:1] for a in problem.data)} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise ValueError(
            f"the batch axes are {sorted(shapes)}; expected one, the same as the data's"
        )
    common_device([*problem.arrays, *(("x", a) for a in leaves(trees))])
    with working_on(device := device_of(trees)):
        x, *v = specs.broadcast(forms, trees, batch := next(iter(shapes), (1,)))
        data = [to_device(a, device) for a in problem.data]
        source = Source(problem, ["hessian"] * (order == 2), dtype)
        if objective := source.traced(x, data):
            objective = objective._replace(arguments=(*data, *objective.arguments)).prepared(x)
        else:
            caller = source.caller(x, data)
            objective = caller.objective(namespace(device).arange(*batch), data)
        answer, egrad = objective.cost_and_egrad(x)
        if order:
            answer, weingarten = m._gradient(x, egrad)
        if order == 2:
            unit = namespace(device).ones(batch, dtype)
            hessian = Hessian(m, objective.hessian_source, x, answer, weingarten, unit)
            answer = times(hessian, objective, *v)
        return map_arrays(lambda a: np.copy(a if shapes else a[0]), answer)
