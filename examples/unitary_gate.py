"""Learn a 3-qubit gate from the probabilities of its outcomes, from 32 random starts at once.

Probabilities hold no phases, so there is no closed form, and a start can end in a local minimum.
"""

import matplotlib.pyplot as plt
import numpy as np

import riemopt as ro

rng = np.random.default_rng(0)
fourier = np.fft.fft(np.eye(8), norm="ortho")
states = ro.Sphere(8, field="complex").random_point(48, rng=rng).T
probabilities = abs(fourier @ states) ** 2


def cost(gate: np.ndarray) -> np.ndarray:
    amplitudes = gate @ states
    return np.sum((np.real(amplitudes.conj() * amplitudes) - probabilities) ** 2)


group = ro.Unitary(8)
result = ro.minimize(ro.Problem(group, cost), group.random_point(32, rng=rng))
best = result.x[result.cost.argmin()]
best = best / np.sign(best[:, :1])  # no probability sees the phase of a row
print(f"{result}\nThe best gate is within {abs(best - fourier).max():.0e} of the true one.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
ro.plot_convergence(result, ax=left)
phases = right.imshow(np.angle(best) / np.pi, cmap="twilight", vmin=-1, vmax=1)
figure.colorbar(phases, label="phase / π")
right.set_title("The learned gate: a Fourier transform")
figure.savefig("unitary_gate.png", dpi=150)
