"""A stand-in for a GPU: runs generated kernels on NumPy arrays, in Triton's interpreter."""

import numpy as np

from riemopt.arrays import CPU
from riemopt.compiler import cuda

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


class InterpretedTarget(cuda.Target):
    def __init__(self):
        super().__init__(CPU)
        self.sources = []
        self.launches = 0

    def address(self, a):
        return a.ctypes.data

    def build(self, source):
        import triton
        import triton.language as tl

        self.sources.append(source)
        function = cuda.define(source)
        function.__globals__["libdevice"] = Libdevice()
        kernel = triton.jit(function)

        def launch(programs, arguments):
            self.launches += 1
            typed = []
            for (name, kind), a in zip(source.types.items(), arguments, strict=True):
                if isinstance(a, np.ndarray):
                    assert name not in source.aligned or self.address(a) % 16 == 0
                    a = np.uint64(self.address(a))
                typed.append(tensor(np.array([a]), tl.str_to_ty(kind, None)))
            with np.errstate(all="ignore"):
                kernel[(programs,)](*typed)

        return launch
