"""Sobol indices in closed form."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ._bases.base import Domain, as_domain
from ._models import AbstractMTensorModel
from ._product_basis import evaluate_basis
from ._tails import MARGIN

# Gauss-Legendre nodes: exact for the polynomial bases, and close for the others.
_NODES = 128
# Stands in for a factor of zero, so that dividing by it leaves the product of the others.
_ZERO = 1e-30


class SobolIndices(NamedTuple):
    """Shares of the variance. `pairs` is symmetric, and is what two inputs add only together."""

    first: Float[np.ndarray, "inputs *outputs"]
    total: Float[np.ndarray, "inputs *outputs"]
    pairs: Float[np.ndarray, "inputs inputs *outputs"]
    variance: Float[np.ndarray, "*outputs"]

    def __repr__(self) -> str:
        with np.printoptions(precision=3, threshold=12, suppress=True):
            return f"SobolIndices(first={self.first}, total={self.total})"


def _nonzero(array: np.ndarray) -> np.ndarray:
    return np.where(abs(array) < _ZERO, _ZERO, array)


def _require_within_tails(model: AbstractMTensorModel, low: np.ndarray, high: np.ndarray) -> None:
    if model.linear_tails is None:
        return
    box = np.asarray(model.basis.box)
    width = box[1] - box[0]
    # Twice the margin: so close to where the tails begin, they hardly differ from the products.
    outside = np.maximum(box[0] - low, high - box[1]) > 2 * MARGIN * width
    if (linear := outside & (np.asarray(model.linear_tails) > 0) & (width > 0)).any():
        raise ValueError(
            f"`domain` reaches well outside the data along input {linear.argmax()}, where this "
            "model goes on linearly and has no closed form. Give that domain to the fit's basis."
        )


def sobol_indices(model: AbstractMTensorModel, *, domain: Domain | None = None) -> SobolIndices:
    """The Sobol indices of a model, for independent inputs uniform on `domain`.

    By default that is the fit's domain, or else the range of its data. No subsets of inputs are
    listed: for r rows or terms, the cost is O(r^2 * inputs * functions). The sums cancel heavily,
    so they are taken in float64 on the host.

    >>> x = mtjax.problems.latin_hypercube(50, 2, (-1, 1))
    >>> model = mtjax.fit_mtensor(x, x[:, 0] + 2 * x[:, 1]).model
    >>> mtjax.sobol_indices(model, domain=(-1, 1)).first.round(6).tolist()
    [0.2, 0.8]
    """
    model = getattr(model, "model", model)
    if not isinstance(model, AbstractMTensorModel):
        raise TypeError(f"`model` must be an m-tensor model, not {type(model).__name__}.")
    inputs, shape = len(model.basis.centre), model.intercept.shape
    ends = as_domain(domain) or np.asarray(model.basis.box)
    if any(np.shape(end) not in ((), (1,), (inputs,)) for end in ends):
        raise ValueError(f"`domain` must have one number, or {inputs}, at each end.")
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    low, high = (np.broadcast_to(end, inputs) for end in ends)
    _require_within_tails(model, low, high)
    points = (low + np.outer((nodes + 1) / 2, high - low)).astype(model.intercept.dtype)

    # Each product's factor of one input is its mean plus a deviation, in an orthonormal basis.
    parts = []
    for basis, factors, amounts in jax.device_get(model.products()):
        values = np.asarray(evaluate_basis(basis, jax.device_put(points)), float)
        values = np.pad(values, [(0, 0), (1, 0), (0, 0)], constant_values=1)
        average = values @ weights / 2
        parts.append(
            (average, (values - average[..., None]) * np.sqrt(weights / 2), factors, amounts)
        )
    means = _nonzero(np.concatenate([np.einsum("ij,ijr->ir", p[0], p[2]) for p in parts], axis=1))
    frames = np.linalg.qr(np.concatenate([p[1][:, 1:] for p in parts], axis=1).mT)[0].mT
    deviations = np.concatenate([frames @ p[1].mT @ p[2] for p in parts], axis=2)
    z = np.concatenate([p[3].reshape(len(p[3]), model.intercept.size) for p in parts]).astype(float)

    whole, ratios = z * means.prod(axis=0)[:, None], deviations / means[:, None]
    first = ((ratios @ whole) ** 2).sum(axis=1)
    pairs, flat = np.zeros((inputs, inputs, z.shape[1])), np.concatenate(ratios)
    for output, column in enumerate(whole.T):
        for i, own in enumerate(ratios[:-1]):
            joint = (own * column) @ flat[(i + 1) * len(own) :].T
            pairs[i, i + 1 :, output] = (joint**2).reshape(len(own), -1, len(own)).sum(axis=(0, 2))

    variance, total = np.zeros(z.shape[1]), np.zeros_like(first)
    size = max(1, 2**22 // max(inputs * len(z), 1))
    for rows in (slice(start, start + size) for start in range(0, len(z), size)):
        varying = deviations[..., rows].mT @ deviations
        constant = means[:, rows, None] * means[:, None]
        factors = _nonzero(constant + varying)
        product = factors.prod(axis=0)
        variance += ((product - constant.prod(axis=0)) @ z * z[rows]).sum(axis=0)
        total += ((varying * (product / factors)) @ z * z[rows]).sum(axis=1)

    indices = (first, total, pairs + pairs.swapaxes(0, 1))
    shares = (np.maximum(a, 0) / np.where(variance > 0, variance, np.inf) for a in indices)
    shaped = [array.reshape(array.shape[:-1] + shape) for array in (*shares, variance)]
    return SobolIndices(*shaped)
