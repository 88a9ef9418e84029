"""Runs a kernel of tiles on NumPy arrays, in Triton's interpreter."""

import numpy as np

from riemopt.compiler.backends.triton import build_process

NUMPY_NAMES = {"pow": "power", "atan2": "arctan2"}
NUMPY_NAMES.update({f"a{f}": f"arc{f}" for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")})


class Libdevice:
    """The interpreter has no libdevice."""

    def __getattr__(self, name):
        def call(*operands):
            data = getattr(np, NUMPY_NAMES.get(name, name))(*(a.handle.data for a in operands))
            like = max(operands, key=lambda a: len(a.shape))
            return tensor(data, like.dtype, data.shape if like.shape else ())

        return call


def tensor(data, dtype, shape=()):
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    return tl.tensor(
        TensorHandle(data, dtype), tl.block_type(dtype, list(shape)) if shape else dtype
    )


def splat(kind, scalar):
    """The interpreter's own turns the result of comparing floats back into floats."""
    return type(scalar)(np.full(kind.shape, scalar.data.flat[0]), scalar.dtype.scalar)


def interpreted(source):
    import triton
    import triton.language as tl
    from triton.runtime.interpreter import _get_np_dtype, interpreter_builder

    interpreter_builder.create_splat = splat
    function = build_process.define(source.text)
    function.__globals__["libdevice"] = Libdevice()
    kernel = triton.jit(function)

    def start(programs, parameters):
        typed = []
        for i, (name, kind) in enumerate(source.types.items()):
            dtype = tl.str_to_ty(kind, None)
            word = np.frombuffer(parameters, _get_np_dtype(dtype), 1, 8 * i).copy()
            assert name not in source.aligned or word % 16 == 0
            typed.append(tensor(word, dtype))
        with np.errstate(all="ignore"):
            kernel[(programs,)](*typed)

    return start
