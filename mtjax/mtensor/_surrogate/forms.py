"""The forms that a surrogate can take, each fitted on the samples of positive weight."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._inputs import in_dtype
from ..._modules import replace
from ..._threads import threads_for
from .._bases.waves import Fourier
from .._models import AbstractMTensorModel, SumModel, TermModel
from .._problem import Problem
from .._process import KernelSpread, TermSpread, condition, term_spread
from .._solvers.rows import fit_independent_rows
from .._solvers.sparse import fit_sparse
from .._sparse.search import Effort
from . import scales

# Scales are learned on at most the first number of samples. Past the second, the model keeps the
# third number of rows, and error bars come from a sample.
TUNING_ROWS, _EXACT_ROWS, _KEPT_ROWS = 1000, 8192, 4096


class Fitted(NamedTuple):
    model: AbstractMTensorModel
    spread: KernelSpread | TermSpread
    description: str


def sample(problem: Problem, most: int) -> Problem:
    """A problem of at most so many rows, drawn from those of positive weight."""
    if problem.samples <= most:
        return problem
    x, y, weights = jax.device_get((problem.x, problem.y, problem.weights))
    rows = np.argsort(np.random.default_rng(1).random(len(x)) + (weights == 0))[:most]
    return replace(problem, x=x[rows], y=y[rows], weights=weights[rows])


def _kind(problem: Problem) -> str:
    basis = problem.basis.groups[0].basis
    if isinstance(basis, Fourier):
        return f"a Fourier basis of {basis.harmonics} harmonics"
    return f"a Legendre basis of degree {basis.size - 1}"


class AbstractForm(abc.ABC):
    """`fit` can be called again with other weights, and goes on from what it has learned."""

    def __init__(self, problem: Problem, tick: Callable[[], Any]):
        self.problem, self.tick = problem, tick

    @abc.abstractmethod
    def fit(self, weights: np.ndarray) -> Fitted: ...


class SparseForm(AbstractForm):
    def fit(self, weights: np.ndarray, patience: int = 2) -> Fitted:
        problem = replace(self.problem, weights=weights)
        problem = sample(problem, max(2 * TUNING_ROWS, 30 * problem.x.shape[1]))
        fit = fit_sparse(problem, Effort(patience, draws=256))
        self.tick()
        assert isinstance(fit.model, TermModel)
        description = f"{len(fit.model.terms)} terms from {_kind(problem)}"
        return Fitted(fit.model, term_spread(problem, fit.model.padded(), fit.mse), description)


class MeanForm(AbstractForm):
    def fit(self, weights: np.ndarray) -> Fitted:
        problem = replace(self.problem, weights=weights)
        y = np.asarray(problem.y, float)
        mean = np.average(y, 0, weights)
        mse = np.average((y - mean) ** 2, 0, weights)
        floats = in_dtype((mean, np.zeros((0, y.shape[1])), mse), problem.y.dtype)
        mean, coefficients, mse = jax.device_put(floats)
        parts = mean, jax.device_put(np.zeros((0, 1), np.int32)), coefficients
        model = problem.term_model(*parts)
        spread = term_spread(problem, model, mse)
        return Fitted(model, spread, "the mean: found nothing in x that predicts y")


class KernelForm(AbstractForm):
    def __init__(self, problem: Problem, tick: Callable[[], Any]):
        super().__init__(problem, tick)
        self.degrees: Any = problem.basis.groups[0].basis.degrees.astype(problem.x.dtype)
        self.tuning = scales.begin(problem)

    def learn(self, weights: np.ndarray, rates: tuple[float, ...]) -> float:
        """Take a few steps at each learning rate, and return the least loss."""
        problem = sample(replace(self.problem, weights=weights), TUNING_ROWS)
        self.tuning = self.tuning._replace(loss=np.asarray(np.inf, weights.dtype))
        with threads_for(problem.samples**2):
            for rate in np.array(rates, weights.dtype):
                self.tuning = scales.advance(problem, self.degrees, self.tuning, rate)
                jax.block_until_ready(self.tuning)
                self.tick()
        return float(self.tuning.loss)

    def fit(self, weights: np.ndarray) -> Fitted:
        problem = replace(self.problem, weights=weights)
        tuned, alpha = scales.applied(sample(problem, TUNING_ROWS), self.tuning.best, self.degrees)  # pyright: ignore
        problem = replace(problem, basis=tuned.basis)
        problem.require_memory(3 * min(problem.samples, _EXACT_ROWS) ** 2, "Use fewer samples.")
        model, spread = condition(sample(problem, _EXACT_ROWS), alpha)
        if problem.samples > _EXACT_ROWS:
            model = fit_independent_rows(problem, 0.0, _KEPT_ROWS, alpha).model
        self.tick()
        description = f"a kernel on {_kind(problem)}, with learned scales and ridge {alpha:.3g}"
        return Fitted(model, spread, description)


class SumForm(KernelForm):
    """A sparse model, and a kernel model of what it leaves."""

    def take_out(self, whole: Problem, terms: Fitted) -> None:
        self.terms = terms
        rest = np.asarray(terms.model.predict(whole.x)) - np.asarray(whole.offset)
        rest = np.asarray(whole.y) - rest.reshape(whole.y.shape)
        self.problem = replace(whole, y=rest, offset=np.zeros_like(whole.offset))

    def fit(self, weights: np.ndarray) -> Fitted:
        kernel = super().fit(weights)
        description = f"{self.terms.description}, plus {kernel.description}"
        return Fitted(SumModel(self.terms.model, kernel.model), kernel.spread, description)  # pyright: ignore
