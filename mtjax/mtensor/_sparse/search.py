"""Rounds of adding promising terms and pruning weak ones.

A term's squared t-statistic is set against its cost, twice the negative logarithm of its prior
odds. Those fall with its degree and with the number of sets of inputs of its order, and terms on
the same inputs share the cost of that set. The search holds more terms than can pay their way,
since weak true terms only stand out together; the result is the subset of least extended BIC.
"""

import collections
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .dictionary import Dictionary, Table, Term, as_table
from .pairs import likely_pairs
from .subset import Subset

_ROUGHNESS = 1.5
# A term is let in this far short of even odds, and to be in the result must be this far past them.
_ENTER, _KEEP = -6.0, 2.0
_ROUNDS = 100
# The highest order that is searched for when no lower term hints at it. Extension has no limit.
_BLIND_ORDER = 6
# Under a smooth error, a simple law that leaves the first share of y's spread ends the search, and
# one that leaves the second is the fit to beat.
_CLOSE, _NEAR = 2e-4, 5e-2


class Effort(NamedTuple):
    # Rounds without gain before the search ends, and prefixes of each order in a blind search.
    patience: int = 7
    draws: int = 4096


class _Search:
    def __init__(self, dictionary: Dictionary, intercept: bool):
        self.dictionary, self.intercept = dictionary, intercept
        self.support = functools.cache(dictionary.support)
        self.own_cost = functools.cache(self._own_cost)
        self.shared_cost = functools.cache(self._shared_cost)
        self.room = max(1, int(0.75 * dictionary.samples))
        self.holds_singles = len(dictionary.usable) < 0.6 * self.room
        self.stride = max(4, min(max(dictionary.inputs, 24), dictionary.samples // 12))

    def _own_cost(self, term: Term) -> float:
        rough = self.dictionary.roughness(term)
        return _ROUGHNESS * rough + math.log(math.comb(rough + max(len(term), 1) - 1, rough))

    def _shared_cost(self, order: int, expected: int) -> float:
        return 2 * max(math.log(math.comb(self.dictionary.inputs, order)) - math.log(expected), 0)

    def costs(self, terms: Sequence[Term], evidence: np.ndarray, expected: int) -> np.ndarray:
        """If so many sets of inputs of each order are `expected` to have terms."""
        supports, labels = [self.support(term) for term in terms], {}
        label = np.array([labels.setdefault(support, len(labels)) for support in supports], int)
        costs = np.array([self.own_cost(term) for term in terms], float)
        credit = np.maximum(evidence - costs - 1, 0)
        shared = np.array([self.shared_cost(len(support), expected) for support in supports])
        return costs + np.maximum(shared - (np.bincount(label, credit)[label] - credit), 0)

    def trimmed(self, subset: Subset, size: int) -> Subset:
        """Without its weakest terms. One-factor terms stay if there is room for them all."""
        thresholds = self.costs(subset.terms, subset.evidence, self.dictionary.inputs)
        thresholds[np.array([len(term) <= self.holds_singles for term in subset.terms])] = -np.inf
        return subset.without(subset.removals(thresholds, len(subset.terms) - size)[0])

    def settle(self, subset: Subset) -> tuple[float, Subset]:
        """The least extended BIC along the path of removals, and the subset that has it."""
        thresholds = self.costs(subset.terms, subset.evidence, 1)
        thresholds[:1] = -np.inf if self.intercept else thresholds[:1]
        places, variances = subset.removals(thresholds, len(subset.terms))
        support, samples = self.support, self.dictionary.samples
        members = collections.Counter(map(support, subset.terms))
        costs = [sum(self.own_cost(term) + _KEEP for term in subset.terms)]
        costs[0] += sum(self.shared_cost(len(inputs), 1) for inputs in members)
        for term in (subset.terms[place] for place in places):
            members[support(term)] -= 1
            shared = 0 if members[support(term)] else self.shared_cost(len(term), 1)
            costs.append(costs[-1] - self.own_cost(term) - _KEEP - shared)
        # With few samples to spare, a chosen term flatters the error the more.
        spare = np.maximum(samples - len(subset.terms) + np.arange(len(costs)), 1)
        scores = samples * np.log(variances) + np.array(costs) * samples / spare
        return scores.min(), subset.without(places[: scores.argmin()])

    def grow(self, subset: Subset, candidates: Sequence[Term], margin: float, most: int) -> Subset:
        present = set(subset.terms)
        new = [term for term in dict.fromkeys(candidates) if term not in present]

        def thresholds(evidence: np.ndarray) -> np.ndarray:
            costs = self.costs(
                subset.terms + new, np.r_[subset.evidence, evidence], self.dictionary.inputs
            )
            return np.maximum(costs[len(present) :] + margin, 1 if margin > -np.inf else -1)

        most = min(most, self.room - len(present))
        return subset.grown(self.dictionary, new, thresholds, most) if new and most > 0 else subset

    def candidates(self, subset: Subset, prefixes: Table, count: int) -> list[Term]:
        # The fit has used up a share of every fibre, as it has of the residual.
        left = 1 - len(subset.terms) / self.dictionary.samples
        residual = subset.residual / math.sqrt(subset.variance() * max(left, 0.01))
        return self.dictionary.extensions(prefixes, residual, _ROUGHNESS, count)

    def likely_candidates(self, subset: Subset, count: int) -> list[Term]:
        """Neighbours and extensions of the present products, and the best singles and pairs."""
        products = [term for term in subset.terms if len(term) > 1]
        groups = as_table([()]), self.dictionary.usable[:, None], as_table(products)
        candidates = [*self.dictionary.neighbours(products)]
        for prefixes, share in zip(groups, (2, 4, 1), strict=True):
            candidates += self.candidates(subset, prefixes, share * count)
        return candidates

    def blind_candidates(self, subset: Subset, most: int, rng: np.random.Generator) -> list[Term]:
        orders = range(2, min(_BLIND_ORDER, self.dictionary.inputs))
        draws = (self.dictionary.prefixes(order, subset.residual, most, rng) for order in orders)
        return [term for prefixes in draws for term in self.candidates(subset, prefixes, 8)]

    def greedy(self, subset: Subset) -> Subset:
        """Add a few plain winners at a time while they halve the error, as in simple laws."""
        while not subset.is_exact:
            grown = self.grow(subset, self.likely_candidates(subset, 6), _KEEP, 12)
            if not grown.error < subset.error / 2:
                break
            subset = grown
        return subset


def search(
    dictionary: Dictionary,
    y: np.ndarray,
    floor: float,
    intercept: bool,
    effort: Effort,
    error: float,
) -> Subset:
    """The best subset found for `y`, which is already multiplied by the root of the weights.

    A positive `error` estimates the RMS of one that is smooth along the rows, in which
    t-statistics would find terms without end.
    """
    state, mean = _Search(dictionary, intercept), Subset.of([()], dictionary.fibres([()]), y, floor)
    simple = state.greedy(mean)
    # The estimate is not believed far past what the greedy fit leaves.
    mean.floor = simple.floor = max(floor, min(error**2, 30 * simple.variance()))
    if simple.is_exact:
        return state.settle(simple)[1]
    if not (error > 0 and simple.error < _NEAR**2 * mean.error):
        return _thorough(state, mean, effort)
    simple.floor = 4 * simple.variance()
    simple = state.settle(simple)[1]
    if simple.error < _CLOSE**2 * mean.error:
        return simple
    best = _thorough(state, mean, effort)
    return best if best.held_out_error() < simple.held_out_error() / 2 else simple


def _thorough(state: _Search, subset: Subset, effort: Effort) -> Subset:
    dictionary, stride, rng = state.dictionary, state.stride, np.random.default_rng(0)
    if state.holds_singles:
        singles = [(factor,) for factor in dictionary.usable.tolist()]
        subset = state.grow(subset, singles, -np.inf, len(singles))
    (lowest, best), idle, held = state.settle(subset), 0, len(subset.terms)

    if state.holds_singles and not best.is_exact:
        pairs = likely_pairs(dictionary, subset, state.room - held)
        subset = state.grow(subset, pairs, -np.inf, len(pairs))
        lowest, best = min((lowest, best), state.settle(subset), key=lambda pair: pair[0])
        held = len(subset.terms)

    for _ in range(_ROUNDS):
        if best.is_exact or idle > effort.patience:
            break
        grown = state.grow(subset, state.likely_candidates(subset, stride), _ENTER, stride)
        score, settled = state.settle(grown)
        if idle in (1, effort.patience) and score >= lowest - 1:
            # From the best subset, since doubtful terms hide a true one from a blind search.
            blind = state.grow(best, state.blind_candidates(best, effort.draws, rng), _KEEP, stride)
            if (found := state.settle(blind))[0] < min(score, lowest - 1):
                score, settled = found
                grown = state.grow(grown, settled.terms, -np.inf, stride)
        idle = 0 if score < lowest - 1 else idle + 1
        if score < lowest:
            lowest, best = score, settled
        held = min(max(held, len(best.terms)) + stride // 2, state.room - stride // 2)
        subset = state.trimmed(grown, max(held, len(best.terms)))
    return best
