"""Which pairs of inputs interact, by approximate message passing (Donoho, Maleki and Montanari).

Many weak interactions hide one another from a greedy search, which commits to a term before the
rest are known. Here every two-factor term carries a probability instead, and all are updated at
once by two matrix products. As many pairs as inputs are expected to interact, and the size of
each combination of degrees in them is learned along the way.
"""

import numpy as np
import scipy

from .dictionary import Dictionary, Term
from .subset import Subset

_ITERATIONS, _DAMPING = 80, 0.3
_MOST_WORK = 3e10


def likely_pairs(dictionary: Dictionary, singles: Subset, most: int) -> list[Term]:
    """The likeliest two-factor terms, given the fit on all one-factor terms."""
    probes, inputs, functions = dictionary.probes, dictionary.inputs, dictionary.functions
    if inputs < 8 or probes.size * len(probes) > _MOST_WORK:
        return []
    root, freedom = dictionary.root.astype(np.float32), dictionary.samples - len(singles.terms)
    y = singles.residual / singles.variance() ** 0.5
    upper = np.triu(np.ones((inputs, inputs), bool), 1)
    degrees = np.add.outer(np.arange(functions), np.arange(functions))
    share, sizes = inputs / upper.sum(), 0.25**degrees / (0.25**degrees).sum() / inputs
    # Estimates are held for the pairs i < j alone, as (pairs, functions, functions).
    estimate, residual, feedback = (
        np.zeros((upper.sum(), functions, functions), np.float32),
        0 * y,
        0.0,
    )
    square = np.zeros((inputs, functions, inputs, functions), np.float32)
    chance = mean = estimate

    for iteration in range(_ITERATIONS):
        square.swapaxes(1, 2)[upper] = estimate
        fitted = (square.reshape(len(probes), -1) @ probes * probes).sum(axis=0) * root
        left = y - fitted + singles.inverse @ (singles.fibres @ fitted) @ singles.fibres
        # The feedback term cancels each estimate's echo of its own noise.
        residual = left + feedback * residual
        noise = np.float32(residual @ residual / freedom**2)
        if iteration and not 1e-3 < noise * freedom < 10:
            break
        scores = (probes * (residual * root / freedom).astype(np.float32)) @ probes.T
        seen = estimate + scores.reshape(square.shape).swapaxes(1, 2)[upper]

        shrink = (sizes / (sizes + noise)).astype(np.float32)
        mean = shrink * seen
        evidence = (mean * seen).sum(axis=(1, 2)) / noise + np.log1p(-shrink).sum()
        odds = evidence / 2 + np.log(share / (1 - share))
        chance = scipy.special.expit(odds).astype(np.float32)[:, None, None]
        second = (chance * (mean**2 + shrink * noise)).sum(axis=0)
        spread = second.sum() - ((chance * mean) ** 2).sum()
        estimate = _DAMPING * estimate + (1 - _DAMPING) * chance * mean
        feedback = _DAMPING * feedback + (1 - _DAMPING) * spread / noise / freedom
        sizes = (second + second.T) / 2 / second.sum() / inputs

    strength = (chance * mean**2).ravel() * (chance * np.ones_like(mean) > 0.2).ravel()
    best = np.argsort(-strength)[: max(0, min(most, int((strength > 2 * noise).sum())))]  # pyright: ignore
    pair, a, b = np.unravel_index(best, mean.shape)
    i, j = (index[pair] * functions for index in np.nonzero(upper))
    return list(zip((i + a).tolist(), (j + b).tolist(), strict=True))
