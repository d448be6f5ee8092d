"""Choosing a surrogate's form on held-out samples."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._problem import Problem
from .forms import TUNING_ROWS, AbstractForm, Fitted, KernelForm, MeanForm, SparseForm, SumForm

_MOST_HELD_OUT = 1000
# Learning rates: to compare bases, to finish on the training samples, and on all samples.
_TRIAL, _FINISH, _REFIT = (0.4, 0.3), (0.3, 0.15), (0.15, 0.06)
# A sparse fit of this relative squared error is refitted on all samples even if it lost, and wins
# if its residual variance is then this many times below the winner's squared error.
_NEARLY_SPARSE, _SPARSE_LEAD = 1e-3, 100


class Trial(NamedTuple):
    """A form fitted without the held-out samples, and its errors on them."""

    form: AbstractForm
    fitted: Fitted
    squares: np.ndarray


class Choice:
    """The forms' contest. `smooth` has a polynomial basis, and `rough()` a Fourier one."""

    def __init__(self, smooth: Problem, rough: Callable[[], Problem], tick: Callable[[], Any]):
        self.smooth, self.rough, self.tick = smooth, rough, tick
        x, y, self.weights = (np.asarray(a) for a in (smooth.x, smooth.y, smooth.weights))
        held = _held_out(x, self.weights)
        self.train = self.weights * ~np.isin(np.arange(len(x)), held)
        self.points, self.shares = x[held], self.weights[held] / self.weights[held].sum()
        self.truth = y[held].astype(float) + np.asarray(smooth.offset).ravel()
        sizes = np.average(y.astype(float) ** 2, 0, self.weights)
        self.sizes = np.where(sizes > 0, sizes, np.inf)
        self.mean, self.sparse = (self.tried(form(smooth, tick)) for form in (MeanForm, SparseForm))

    def tried(self, form: AbstractForm) -> Trial:
        fitted = form.fit(self.train)
        prediction = np.asarray(fitted.model.predict(self.points)).reshape(self.truth.shape)
        return Trial(form, fitted, np.nan_to_num((prediction - self.truth) ** 2, nan=np.inf))

    def error(self, trial: Trial) -> float:
        return float((self.shares @ trial.squares / self.sizes).mean())

    def kernel_trials(self) -> list[Trial]:
        kernels = [KernelForm(problem, self.tick) for problem in (self.smooth, self.rough())]
        losses, trials = [kernel.learn(self.train, _TRIAL) for kernel in kernels], []
        # The likelihood flatters polynomials, so they need a wide lead to go on alone.
        count = min(np.count_nonzero(self.train), TUNING_ROWS) * len(self.sizes)
        lead = (losses[1] - losses[0]) / count
        for kernel in itertools.compress(kernels, (not lead < 0, not lead > 0.6)):
            kernel.learn(self.train, _FINISH)
            trials.append(self.tried(kernel))
        if self.error(self.sparse) < 2 * min(map(self.error, trials)):
            both = SumForm(self.smooth, self.tick)
            both.take_out(self.smooth, self.sparse.fitted)
            both.learn(self.train, _TRIAL + _FINISH[-1:])
            trials.append(self.tried(both))
        return trials

    def winner(self) -> Trial:
        mean, error, trials = self.mean, self.error, [self.sparse]
        if error(self.sparse) > np.finfo(self.points.dtype).eps ** 1.5:
            trials += self.kernel_trials()
        # Others must clearly beat the steadiest form, and any must beat the mean beyond chance.
        steadiest = [trial for trial in trials if type(trial.form) is not SumForm][-1]
        best = min(trials, key=lambda trial: error(trial) * (1 if trial is steadiest else 1.3))
        gains = ((mean.squares - best.squares) / self.sizes).mean(axis=1)
        chance = max(1.3 * gains.std() * np.linalg.norm(self.shares), 0.03 * error(mean))
        lucky = error(best) > error(mean) / 2 and not self.shares @ gains > chance
        return mean if lucky or not error(mean) > 0 else best

    def refitted(self, best: Trial) -> tuple[Fitted, Trial]:
        """The fit on all samples, and the trial of its form."""
        form, sparse, weights = best.form, self.sparse, self.weights
        # Recovery sets in abruptly, so a fifth more samples can make a close sparse fit exact.
        close = best is not self.mean and self.error(sparse) < _NEARLY_SPARSE
        if close or isinstance(form, SparseForm | SumForm):
            terms = SparseForm(self.smooth, self.tick).fit(weights, patience=7)
            residual = (np.asarray(terms.spread.variance) / self.sizes).mean() / weights.mean()
            if best is sparse or (close and residual < self.error(best) / _SPARSE_LEAD):
                return terms, sparse
            if isinstance(form, SumForm):
                form.take_out(self.smooth, terms)
        if isinstance(form, KernelForm) and np.count_nonzero(self.train) < TUNING_ROWS:
            form.learn(weights, _REFIT)
        return form.fit(weights), best


def _held_out(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A fifth of the distinct points, with their copies, which would otherwise flatter a fit."""
    live = np.flatnonzero(weights)
    _, first, point = np.unique(x[live], axis=0, return_index=True, return_inverse=True)
    if len(live) < 5:
        raise ValueError(
            "`fit_surrogate` needs 5 samples or more, copies aside; use `fit_mtensor`."
        )
    # If the points are a few levels measured over and over, new samples are copies too.
    labels = first[point.ravel()] if len(first) > len(live) / 3 else np.arange(len(live))
    distinct = np.unique(labels)
    count = max(1, min(len(distinct) // 5, _MOST_HELD_OUT))
    return live[np.isin(labels, np.random.default_rng(0).choice(distinct, count, replace=False))]
