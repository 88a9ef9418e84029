"""A stand-in for a GPU: runs generated kernels on NumPy arrays, in Triton's interpreter."""

from types import SimpleNamespace

import numpy as np

from riemopt.compiler.backends.triton import backend as cuda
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


class InterpretedTarget(cuda.Target):
    def address(self, a):
        return a.ctypes.data

    def allocate(self, size):
        data = np.full(size, 255, np.uint8)  # NaN, wherever a kernel forgets to store
        return SimpleNamespace(data=data, ptr=data.ctypes.data)

    def view(self, memory, address, shape, dtype):
        return np.ndarray(shape, dtype, memory.data, address - memory.ptr)

    def build(self, source):
        import triton
        import triton.language as tl
        from triton.runtime.interpreter import _get_np_dtype

        function = build_process.define(source.text)
        function.__globals__["libdevice"] = Libdevice()
        kernel = triton.jit(function)

        def launch(programs, *words):
            typed = []
            for (name, kind), word in zip(source.types.items(), words, strict=True):
                assert name not in source.aligned or word % 16 == 0
                dtype = tl.str_to_ty(kind, None)
                typed.append(tensor(np.array([word], _get_np_dtype(dtype)), dtype))
            with np.errstate(all="ignore"):
                kernel[(programs,)](*typed)

        return launch
