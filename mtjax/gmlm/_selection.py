"""Choosing the rank and the ridge, by BIC or cross-validation."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._copies import first_copies
from .._jit import is_concrete, jit, require_eager
from .._modules import replace
from .._status import progress
from ._conditioning import centred
from ._covariates.dense import DenseCovariates
from ._dense_problem import DenseProblem
from ._formats.base import Rank
from ._freedom import degrees_of_freedom
from ._model import GMLM
from ._problem import AbstractProblem
from ._result import GMLMFit, SelectionPath
from ._solve import Settings, solve

_FOLDS = 5
_MOST_RANK = 64
# Ridges, relative to the data's own curvature in an entry of B.
_RIDGES = 10 ** np.arange(2, -4.1, -0.5)
# A candidate needs only enough digits to be compared.
_TOL, _STEPS = 1e-6, 300


class _Candidate(NamedTuple):
    score: float
    rank: Rank
    ridge: Any


def _posed(problem: AbstractProblem, rank: Any, ridge: Any) -> AbstractProblem:
    old, dtype = problem.template.parameters, problem.template.dtype
    tensor = old.zeros(old.covariate_shape, old.response_shape, rank, dtype)
    penalty = replace(problem.penalty, ridge=None if ridge is None else np.asarray(ridge, dtype))
    return replace(problem, template=replace(problem.template, parameters=tensor), penalty=penalty)


@jit()
def _misfit(problem: AbstractProblem, model: GMLM) -> Array:
    return problem.misfit(problem.model(problem.flatten(model)))


@jit()
def _curvature(problem: AbstractProblem) -> Array:
    """Of the deviance in an average entry of B, without covariates in the model."""
    model, tensor = problem.template, problem.template.parameters
    ones = replace(model, parameters=jax.tree.map(jnp.ones_like, tensor), bias=None)
    scores = ones.coefficients.scores(problem.covariates.squared(model.dtype))
    return problem.curved(model, problem.baseline(), ones, scores) / ones.coefficients.total()


def _folds(problem: AbstractProblem) -> list[Any]:
    """For each fold, 1 for the samples that it holds out. Copies of a sample share its fold."""
    x, samples = problem.covariates, problem.covariates.samples
    used = ~np.broadcast_to(problem.data.unused_samples(), samples)
    first = np.arange(samples)
    if (
        isinstance(x, DenseCovariates)
        and isinstance(problem, DenseProblem)
        and is_concrete(problem)
    ):
        covariates, responses = (array.reshape(samples, -1) for array in (x.array, problem.data.y))
        first = np.asarray(first_copies(covariates, responses, jnp.asarray(used)))
    distinct = np.unique(first[used])
    if len(distinct) < 2:
        raise ValueError("Cross-validation needs two samples or more, copies aside.")
    folds = np.full(samples, -1)
    folds[np.random.default_rng(0).permutation(distinct)] = np.arange(len(distinct)) % _FOLDS
    return [(folds[first] == k).astype(problem.template.dtype) for k in range(folds.max() + 1)]


class _Search:
    def __init__(self, problem: AbstractProblem, settings: Settings, criterion: str, ridges: list):
        self.problem, self.criterion, self.ridges = problem, criterion, ridges
        quick = {"tol": settings.tol or _TOL, "max_steps": settings.max_steps or _STEPS}
        self.settings = settings._replace(inference=criterion == "bic" and len(ridges) > 1, **quick)
        self.tried: list[_Candidate] = []
        self.held: list[Any] = _folds(problem) if criterion == "cv" else [None]
        self.bar = progress("choosing a model", "fits")

    def fit(self, problem: AbstractProblem, init: GMLMFit | None) -> GMLMFit:
        self.bar.update()
        return solve(problem, self.settings._replace(init=init))

    def bic(self, fit: GMLMFit) -> float:
        if fit.uncertainty is None:
            return float(fit.bic)
        return math.log(fit.observations) * float(fit.uncertainty.freedom) - 2 * float(
            fit.log_likelihood
        )

    def score(self, rank: Any) -> _Candidate:
        """The best ridge at this rank. Each goes on from the fit at the last, greater one."""
        fits: list[Any] = [None] * len(self.held)
        own: list[_Candidate] = []
        for ridge in self.ridges:
            problem = _posed(self.problem, rank, ridge)
            if self.criterion == "bic":
                fits[0] = self.fit(problem, fits[0])
                score = self.bic(fits[0])
            else:
                pairs = zip(self.held, fits, strict=True)
                fits = [self.fit(problem.reweighted(1 - held), fit) for held, fit in pairs]
                pairs = zip(self.held, fits, strict=True)
                score = sum(float(_misfit(problem.reweighted(h), fit.model)) for h, fit in pairs)
            score = math.inf if math.isnan(score) else score
            own.append(_Candidate(score, problem.template.parameters.rank, ridge))
            if len(own) > 3 and all(a.score < b.score for a, b in itertools.pairwise(own[-4:])):
                break
        self.tried += own
        return min(own, key=lambda candidate: candidate.score)

    def rising_ranks(self) -> Iterator[int]:
        """While the model still grows, and has fewer parameters than there are responses."""
        rank, last = 1, -1
        count = float(self.problem.data.count(self.problem.template.family))
        while rank <= _MOST_RANK:
            freedom = degrees_of_freedom(_posed(self.problem, rank, None))
            if rank > 1 and not last < freedom < 0.8 * count:
                return
            yield rank
            rank, last = rank + max(1, rank // 4), freedom

    def best_rank(self) -> _Candidate:
        found: list[_Candidate] = []
        for rank in self.rising_ranks():
            found.append(self.score(rank))
            if np.argmin([candidate.score for candidate in found]) < len(found) - 2:
                break
        best = min(found, key=lambda candidate: candidate.score)
        narrow = self.problem.template.parameters.has_many_ranks
        for place in range(np.size(best.rank) * narrow):
            while (ranks := list(np.ravel(best.rank).tolist()))[place] > 1:
                ranks[place] -= 1
                if not (narrower := self.score(ranks)).score < best.score:
                    break
                best = narrower
        return best


def choose(
    problem: AbstractProblem, settings: Settings, rank: bool, ridge: bool, criterion: Any
) -> GMLMFit:
    """Fit with the best `rank`, `ridge` or both."""
    require_eager('"auto"')
    criterion = ("cv" if ridge else "bic") if criterion is None else criterion
    if criterion not in ("bic", "cv"):
        raise ValueError(f'`criterion` must be "bic" or "cv", not {criterion!r}.')
    if rank and settings.init is not None:
        raise ValueError("`init` has a rank; pass that as `rank`.")
    ridges = [problem.penalty.ridge]
    if ridge:
        ridges = list(_RIDGES * float(_curvature(centred(problem)[0])))
    search = _Search(problem, settings, criterion, ridges)
    with search.bar:
        best = search.best_rank() if rank else search.score(problem.template.parameters.rank)
    scores, ranks, ridges = zip(*search.tried, strict=True)
    arrays = ([0 if one is None else one for one in ridges], scores)
    path = SelectionPath(criterion, ranks, *(jnp.asarray(np.array(a, float)) for a in arrays))
    return replace(solve(_posed(problem, best.rank, best.ridge), settings), path=path)
