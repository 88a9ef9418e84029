"""Problems with known answers, and comparisons."""

import numpy as np

import riemopt as ro
from riemopt._core.arrays import to_host

SOLVERS = [ro.GradientDescent(), ro.ConjugateGradient(), ro.TrustRegion(), ro.LBFGS(memory=3)]


def name_of(value):
    return type(value).__name__


def assert_close(actual, expected, atol=0.0, rtol=0.0):
    actual, expected = np.asarray(to_host(actual)), np.asarray(to_host(expected))
    assert expected.ndim == 0 or actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=rtol, equal_nan=False)


def svd_polar(a):
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def frames(rng, *shape):
    return svd_polar(rng.standard_normal(shape))


def gaussian(rng, field, *shape):
    real, imaginary = rng.standard_normal((2, *shape))
    return real + 1j * imaginary if field == "complex" else real


def adjoint(a):
    return a.mT.conj()


def projector(x):
    return x @ adjoint(x)


def planted_fit(rng, members, n, k, condition=2.0):
    """a, b, a start, and the only minimizer of ‖a x - b‖² on Stiefel(n, k).

    The Euclidean gradient there is -x, so x also minimizes the convex ‖a x - b‖² + ‖x‖² / 2.
    """
    a = frames(rng, members, n + 3, n) * np.geomspace(1, condition, n) @ frames(rng, members, n, n)
    best = frames(rng, members, n, k)
    b = a @ best + np.linalg.pinv(a).mT @ best / 2
    return a, b, svd_polar(best + 0.4 / np.sqrt(n) * rng.standard_normal(best.shape)), best


def fit(a, b, scale=1.0, offset=0.0, sign=1, hessian=True, batched=False):
    """offset + scale ‖a x - b‖², with the gradient times `sign`."""
    return ro.Problem(
        ro.Stiefel(a.shape[-1], b.shape[-1]),
        lambda x, a, b: offset + scale * np.sum((a @ x - b) ** 2, axis=(-2, -1)),
        lambda x, a, b: sign * 2 * scale * a.mT @ (a @ x - b),
        (lambda x, v, a, b: 2 * scale * a.mT @ (a @ v)) if hessian else None,
        data=(a, b),
        batched=batched,
    )


def with_spectrum(rng, values, *batch):
    """Symmetric matrices, and their eigenvectors in the order of `values`."""
    q = frames(rng, *batch, len(values), len(values))
    a = q * values @ q.mT
    return (a + a.mT) / 2, q


def rayleigh(a, k):
    return ro.Problem(
        ro.Grassmann(a.shape[-1], k),
        lambda x, a: -np.trace(x.T @ a @ x),
        lambda x, a: -2 * a @ x,
        lambda x, v, a: -2 * a @ v,
        data=(a,),
    )
