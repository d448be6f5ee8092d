"""A list of terms, written out in the user's units."""

import collections
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._product_basis import ProductBasis


def expand(
    basis: ProductBasis, terms: np.ndarray, coefficients: np.ndarray, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """The coefficient of each product of the inputs' own functions; "1" is the constant.

    The first coefficient is the constant's, and the rest follow `terms`.
    """
    scale = np.asarray(basis.scale)

    @functools.cache
    def written(index: int) -> tuple[list[str], np.ndarray]:
        return basis.written(index, names[index])

    # Each coefficient is uncertain in proportion to the largest term.
    table = np.append(1.0, abs(scale).astype(float))
    largest = abs(coefficients[1:].T * table[terms].prod(axis=1)).T.max(axis=0, initial=0)
    sums: dict[tuple, Any] = collections.defaultdict(float)
    sizes: dict[tuple, Any] = collections.defaultdict(float)
    for factors, coefficient in zip([(), *terms.tolist()], coefficients, strict=True):
        choices, size = [], 1.0
        for index, function in (divmod(int(f) - 1, int(scale.shape[1])) for f in factors if f):
            row = written(index)[1][function] * float(scale[index, function])
            size /= abs(float(scale[index, function])) or 1
            choices.append([(index, atom, row[atom]) for atom in np.flatnonzero(row)])
        for product in itertools.product(*choices):
            key = tuple((index, atom) for index, atom, _ in product if atom)
            weight = math.prod(weight for *_, weight in product)
            sums[key] += weight * coefficient.astype(float)
            sizes[key] += abs(weight) * (largest if factors else abs(coefficient)) * size

    # What is left of parts that cancel is rounding error.
    rounding, expanded = np.finfo(coefficients.dtype).eps ** 0.75, {}
    for key in sorted(sums, key=lambda key: (len(key), key)):
        value = np.where(abs(sums[key]) > rounding * sizes[key], sums[key], 0)
        if value.any():
            expanded["*".join(written(index)[0][atom - 1] for index, atom in key) or "1"] = value
    return expanded


def equations(expanded: dict[str, np.ndarray], shape: tuple[int, ...], digits: int) -> str:
    lines = []
    for output in np.ndindex(shape):
        parts = [
            f"{value[output]:.{digits}g}{'' if label == '1' else '*' + label}"
            for label, value in expanded.items()
            if value[output]
        ]
        signed = (f" - {part[1:]}" if part[0] == "-" else f" + {part}" for part in parts[1:])
        lines.append(f"y{list(output) if shape else ''} = {''.join([*parts[:1], *signed]) or 0}")
    return "\n".join(lines)
