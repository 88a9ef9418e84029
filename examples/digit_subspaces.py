"""Fit a subspace to each handwritten digit, and classify new images by the nearest one.

Needs scikit-learn, which holds the data: Alpaydin and Kaynak, Optical Recognition of Handwritten
Digits, UCI Machine Learning Repository, 1998 (CC BY 4.0).
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import riemopt as ro
from riemopt.problems import subspace

images, labels = load_digits(return_X_y=True)
known = np.stack([images[::2][labels[::2] == digit][:80] for digit in range(10)])
new, truth = images[1::2], labels[1::2]

# Ten problems at once, each a sum of distances, which odd handwriting sways less than squares.
result = ro.minimize(subspace.robust(known, 8))
guesses = np.linalg.norm(new @ result.x, axis=-1).argmax(axis=0)
accuracy = np.mean(guesses == truth)
print(f"{result}\n{accuracy:.1%} of {len(new)} new images are classified correctly.")

_, modes = subspace.ritz_pairs(known.mT @ known, result.x)
modes *= np.sign(modes.sum(axis=1, keepdims=True))
angles = np.stack([subspace.principal_angles(x, result.x)[:, 0] for x in result.x])

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 4), layout="constrained", width_ratios=[2, 1]
)
tiles = modes[..., :5].reshape(10, 8, 8, 5).transpose(3, 1, 0, 2).reshape(40, 80)
left.imshow(tiles, cmap="RdBu_r", vmin=-0.4, vmax=0.4)
left.set(title="The first five directions of each digit", xticks=[], yticks=[])
figure.colorbar(right.imshow(np.degrees(angles)), label="degrees")
right.set(title="Least principal angle", xticks=range(10), yticks=range(10))
figure.savefig("digit_subspaces.png", dpi=150)
