"""The fibres of an m-tensor, and finding those that resemble a residual without listing them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

# A product of functions of different inputs. Function j of input i is `i * functions + j - 1`.
Term = tuple[int, ...]
# Terms as rows, filled up with -1.
Table = np.ndarray

# The most multiply-adds spent on scoring the candidates of one order.
_WORK = 5e10


class Dictionary:
    """`cores` leave out the constant. Every fibre is multiplied by the root of the weights."""

    def __init__(self, cores: np.ndarray, weights: np.ndarray, rounding: float):
        self.inputs, self.functions, self.samples = cores.shape
        self.values, self.root = cores.reshape(-1, self.samples), np.sqrt(weights / weights.mean())
        # Scoring uses functions that are orthonormal on the data, so that the resemblance of one
        # fibre to the residual says little about another's, whatever the basis.
        probes = np.concatenate([np.ones_like(cores[:, :1]), cores], axis=1) * self.root
        for j in range(self.functions + 1):
            before = np.linalg.norm(probes[:, j], axis=1, keepdims=True)
            for earlier in probes[:, :j].swapaxes(0, 1):
                probes[:, j] -= earlier * (earlier * probes[:, j]).mean(axis=1, keepdims=True)
            after = np.linalg.norm(probes[:, j], axis=1, keepdims=True)
            probes[:, j] *= self.samples**0.5 / np.where(
                after > rounding**0.5 * before, after, np.inf
            )
        self.probes = (probes[:, 1:] / self.root).reshape(self.values.shape).astype(np.float32)
        self.usable = np.flatnonzero(self.probes.any(axis=1))

    def support(self, term: Term) -> Term:
        return tuple(factor // self.functions for factor in term)

    def roughness(self, term: Term) -> int:
        """The total degree, beyond the least that a term on these inputs has."""
        return sum(factor % self.functions for factor in term)

    def fibres(self, terms: Sequence[Term]) -> np.ndarray:
        return products(self.values, as_table(terms)) * self.root

    def neighbours(self, terms: Iterable[Term]) -> Iterator[Term]:
        """The terms with one factor dropped, or its degree changed by one."""
        usable = set(self.usable.tolist())
        for term in terms:
            for place, factor in enumerate(term):
                yield term[:place] + term[place + 1 :]
                for other in (factor - 1, factor + 1):
                    if other in usable and other // self.functions == factor // self.functions:
                        yield (*term[:place], other, *term[place + 1 :])

    def extensions(
        self, prefixes: Table, residual: np.ndarray, penalty: float, count: int
    ) -> list[Term]:
        """The best terms among a prefix times one more function, all scored by one product.

        The score is the squared t-statistic of a residual of unit variance, less `penalty` for
        each degree of roughness.
        """
        best: list[tuple[float, Term]] = []
        rough = np.full(len(self.probes), np.inf, np.float32)
        rough[self.usable] = penalty * (self.usable % self.functions)
        weighted = (residual * self.root).astype(np.float32)
        size = max(1, 2**24 // max(self.probes.shape))
        for start in range(0, len(prefixes), size):
            some = prefixes[start : start + size]
            left = products(self.probes, some)
            norms = np.maximum(left**2 @ (self.root**2).astype(np.float32), 1e-20)
            scores = ((left * weighted) @ self.probes.T) ** 2 / norms[:, None] - rough
            scores -= penalty * (some % self.functions * (some >= 0)).sum(axis=1, keepdims=True)
            rows, places = np.nonzero(some >= 0)
            taken = rows, some[rows, places] // self.functions
            scores.reshape(len(some), self.inputs, -1)[taken] = -np.inf
            # Twice as many, since a pair is reached from both of its factors.
            rows = np.argsort(scores.max(axis=1))[-2 * count :]
            flat = scores[rows].ravel()
            top = np.argpartition(flat, -min(2 * count, len(flat)))[-2 * count :]
            for index in top[np.isfinite(flat[top])].tolist():
                row, factor = divmod(index, len(rough))
                prefix = (one for one in some[rows[row]].tolist() if one >= 0)
                best.append((-flat[index], tuple(sorted((*prefix, factor)))))
        return list(dict.fromkeys(term for _, term in sorted(best)))[:count]

    def prefixes(
        self, order: int, residual: np.ndarray, most: int, rng: np.random.Generator
    ) -> Table:
        """The terms of an order, to be extended: all of them if that is affordable, else a draw."""
        budget = max(64, min(most, int(_WORK / self.probes.size)))
        if math.comb(len(self.usable), order) <= budget:
            terms = np.array([*itertools.combinations(self.usable, order)], int).reshape(-1, order)
        else:
            odds = self.leverage(residual).astype(float)
            terms = np.sort(rng.choice(self.usable, (4 * budget, order), p=odds / odds.sum()))
        terms = terms[np.diff(terms // self.functions).all(axis=1)]
        keys = terms @ rng.random(order)
        return terms[np.sort(np.unique(keys, return_index=True)[1])[:budget]]

    def leverage(self, residual: np.ndarray) -> np.ndarray:
        """The weight of each usable function in a draw; a fibre's is the product of its factors'.

        That is Khatri-Rao leverage sampling. The plain leverages of orthonormal cores are all
        equal, so the rows are weighted by the residual, which is large where a missing term's
        factors are. What counts is the excess over chance.
        """
        squares = self.probes[self.usable] ** 2
        energy = (residual**2 / (residual**2).mean() - 1).astype(np.float32)
        spread = np.linalg.norm(energy) * squares.std(axis=1)
        excess = np.maximum(squares @ energy, 0) / np.maximum(spread, 1e-30)
        return (1 + excess**4) * 0.5 ** (self.usable % self.functions)


def as_table(terms: Sequence[Term]) -> Table:
    order = max(map(len, terms), default=0) or 1
    return np.array([term + (-1,) * (order - len(term)) for term in terms], int).reshape(-1, order)


def products(values: np.ndarray, terms: Table) -> np.ndarray:
    products = np.ones((len(terms), values.shape[1]), values.dtype)
    for factors in terms.T:
        np.multiply(products, values[factors], out=products, where=(factors >= 0)[:, None])
    return products
