"""Pruning a fit once more, in the inputs' own powers, where a physical law has fewest terms.

A product of two inputs is four terms of a centred basis, so noise in those leaves three small
ones beside it when they are multiplied out.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from .dictionary import Dictionary, Term, as_table, products
from .subset import Subset

# The squared t-statistic that a power needs, and how dependent the powers may be.
_COST, _MOST_INFLATION = 6.0, 1e8


def in_own_units(
    dictionary: Dictionary, written: Callable[[int], np.ndarray], subset: Subset, level: float
) -> Subset:
    """`written(i)` gives input i's functions as sums of 1 and its powers, as a basis does.

    `level` is the constant that was taken out of y.
    """
    size, samples = dictionary.functions, dictionary.samples

    def parts(factor: int) -> list[Term]:
        index, function = divmod(factor, size)
        powers = np.flatnonzero(written(index)[function]).tolist()
        return [(index * size + power - 1,) if power else () for power in powers]

    def multiplied_out(terms: Sequence[Term]) -> list[Term]:
        each = (itertools.product(*map(parts, term)) for term in terms)
        return sorted({sum(choice, ()) for choice in itertools.chain([()], *each)})

    most = min(8 * len(subset.terms), samples // 2)
    widest = max((math.prod(len(parts(f)) for f in term) for term in subset.terms), default=0)
    if widest > most or len(terms := multiplied_out(subset.terms)) > most:
        return subset
    powers = dictionary.values.reshape(-1, size, samples).copy()
    for index in {factor // size for term in terms for factor in term}:
        matrix, own = written(index), powers[index, : len(written(index))]
        own[:] = np.linalg.solve(matrix[:, 1:], own - matrix[:, :1])
    fibres = products(powers.reshape(-1, samples), as_table(terms)) * dictionary.root
    whole = Subset.of(terms, fibres, subset.y + level * dictionary.root, subset.floor)
    if not whole.inverse.diagonal().max(initial=0) < _MOST_INFLATION:
        return subset
    places, variances = whole.removals(np.full(len(terms), _COST), len(terms))
    scores = samples * np.log(variances) - _COST * np.arange(len(variances))
    pruned = whole.without(places[: scores.argmin()])
    if len(pruned.terms) > len(subset.terms):
        return subset
    terms = multiplied_out(pruned.terms)
    same = Subset.of(terms, dictionary.fibres(terms), subset.y - pruned.residual, subset.floor)
    same.error = pruned.error
    return same
