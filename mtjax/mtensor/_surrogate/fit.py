"""Choosing a surrogate's form on held-out samples."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from tqdm.auto import tqdm

from ..._batches import in_batches
from ..._inputs import as_array, as_nonnegative
from ..._jit import is_eager
from ..._modules import replace
from ..._status import AbstractFit, Status, announce
from .._bases import AbstractBasis, Domain, Fourier, Legendre, Points
from .._fit import pose
from .._models import AbstractMTensorModel
from . import process
from .forms import TUNING_ROWS, AbstractForm, Fitted, KernelForm, MeanForm, SparseForm, SumForm

_MOST_HELD_OUT = 1000
# Learning rates: to compare bases, to finish on the training samples, and on all samples.
_TRIAL, _FINISH, _REFIT = (0.4, 0.3), (0.3, 0.2, 0.1), (0.2, 0.1, 0.05)


def log_marginal_likelihood(
    x: ArrayLike,
    y: ArrayLike,
    basis: AbstractBasis | Sequence[AbstractBasis],
    alpha: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> Float[Array, ""]:
    """How well the basis scales and the ridge `alpha` explain the data; maximise it to learn them.

    It is the restricted likelihood of `fit_mtensor(x, y, basis, Ridge(alpha))` read as a Gaussian
    process, with each output's variance at its best value. It can be traced, and differentiated
    with respect to every argument, at a cost of O(samples^2 * (inputs * functions + samples)).

    >>> x = np.random.default_rng(0).uniform(size=(40, 2))
    >>> def objective(scale):
    ...     return mtjax.log_marginal_likelihood(x, x[:, 0], mtjax.Legendre(2, scale=scale), 0.01)
    >>> bool(jax.grad(objective)(jnp.ones((2, 2)))[1, 0] < 0)  # input 1 does nothing
    True
    """
    alpha = as_nonnegative("alpha", alpha)
    problem = pose(x, y, weights, basis, alpha)
    problem.require_memory(6 * problem.samples**2, "Use a sample of the rows.")
    return process.log_likelihood(problem, alpha.astype(problem.x.dtype))  # pyright: ignore


@final
class SurrogateFit(AbstractFit):
    """A fitted `model`, its error bars, and what was chosen.

    `estimated_error` is the RMSE of each output on samples that were held out of every choice of
    terms and scales. `relative_error` is that over the RMSE of predicting the mean.
    """

    model: AbstractMTensorModel
    status: Status
    estimated_error: Float[Array, "*outputs"]
    relative_error: Float[Array, "*outputs"]
    spread: process.KernelSpread | process.TermSpread
    form: str = eqx.field(static=True)
    held_out: int = eqx.field(static=True)

    def predict_std(self, x: ArrayLike, *, noise: bool = True) -> Float[Array, "samples *outputs"]:
        """The standard deviation of a new observation; with `noise=False`, of the function."""
        return _deviations(self.model, self.spread, x, noise)

    def _facts(self) -> tuple[str, dict[str, object]]:
        errors = (np.asarray(a).ravel()[:8] for a in (self.estimated_error, self.relative_error))
        rmse, relative = (", ".join(f"{value:.3g}" for value in values) for values in errors)
        return "Surrogate", {
            "form": self.form,
            "estimated error": f"{rmse} (RMSE on {self.held_out} held-out samples)",
            "relative to the mean's": relative,
        }


def _of_function(spread: Any, x: Points) -> Array:
    return jnp.sqrt(spread(x))[:, None] * jnp.sqrt(spread.variance)


def _of_observation(spread: Any, x: Points) -> Array:
    return jnp.sqrt(spread(x) + spread.noise)[:, None] * jnp.sqrt(spread.variance)


def _deviations(model: AbstractMTensorModel, spread: Any, x: Any, noise: bool) -> Array:
    function, width = _of_observation if noise else _of_function, len(spread.factor)
    values = in_batches(function, spread, model.points(x), width + spread.basis.scale.size)
    return values.reshape(len(values), *model.intercept.shape)


class _Trial(NamedTuple):
    """A form fitted without the held-out samples, and its errors on them."""

    form: AbstractForm
    fitted: Fitted
    squares: np.ndarray


def fit_surrogate(
    x: ArrayLike, y: ArrayLike, *, domain: Domain | None = None, weights: ArrayLike | None = None
) -> SurrogateFit:
    """Fit `y` on `x` with no settings, and say how wrong the fit is likely to be.

    A fifth of the samples is held out. On the rest it fits a sparse polynomial, a kernel model
    whose scales and noise are learned on a polynomial or a Fourier basis, and their sum. The form
    that predicts the held-out samples best is refitted on all. This is eager; the model is not.

    Args:
        x: The points, (samples, inputs).
        y: The responses, (samples, ...).
        domain: `(low, high)` of the inputs; by default, of the data.
        weights: Of each sample's squared error.

    >>> x = mtjax.problems.latin_hypercube(100, 3)
    >>> fit = mtjax.fit_surrogate(x, x[:, 0] * x[:, 2] ** 3)
    >>> print(fit.model)
    y = 1*x0*x2**3
    """
    if not is_eager():
        raise ValueError(
            "`fit_surrogate` chooses its form from the data, so it cannot run under jit, vmap or "
            "grad. Fit it outside, or use `fit_mtensor`; its model can be traced."
        )
    inputs = max(math.prod(as_array("x", x).shape[1:]), 1)
    degree = 16 if inputs <= 4 else max(4, min(10, 600 // inputs))
    smooth = pose(x, y, weights, Legendre(degree, domain=domain))
    points, responses, full = (np.asarray(a) for a in (smooth.x, smooth.y, smooth.weights))
    held = _held_out(points, full)
    train, shares = full * ~np.isin(np.arange(len(full)), held), full[held] / full[held].sum()
    truth = responses[held].astype(float) + np.asarray(smooth.offset).ravel()
    sizes = np.average(responses.astype(float) ** 2, 0, full)
    sizes = np.where(sizes > 0, sizes, np.inf)

    def tried(form: AbstractForm) -> _Trial:
        fitted = form.fit(train)
        prediction = np.asarray(fitted.model.predict(points[held])).reshape(truth.shape)
        return _Trial(form, fitted, np.nan_to_num((prediction - truth) ** 2, nan=np.inf))

    def error(trial: _Trial) -> float:
        return float((shares @ trial.squares / sizes).mean())

    with tqdm(
        desc="choosing a surrogate", unit=" stages", delay=2, leave=False, mininterval=1
    ) as bar:
        mean, sparse = (tried(form(smooth, bar.update)) for form in (MeanForm, SparseForm))
        trials = [sparse]
        if error(sparse) > np.finfo(points.dtype).eps ** 1.5:
            rough = pose(x, y, weights, Fourier(degree, domain=domain))
            kernels = [KernelForm(problem, bar.update) for problem in (smooth, rough)]
            losses = [kernel.learn(train, _TRIAL) for kernel in kernels]
            # The likelihood flatters polynomials, so they need a wide lead to go on alone.
            lead = (losses[1] - losses[0]) / min(np.count_nonzero(train), TUNING_ROWS) / len(sizes)
            for kernel in itertools.compress(kernels, (not lead < 0, not lead > 0.6)):
                kernel.learn(train, _FINISH)
                trials.append(tried(kernel))
            if error(sparse) < 2 * min(map(error, trials[1:])):
                both = SumForm(smooth, bar.update)
                both.take_out(smooth, sparse.fitted)
                both.learn(train, _TRIAL + _FINISH[-1:])
                trials.append(tried(both))
        # Others must clearly beat the steadiest form, and any must beat the mean beyond chance.
        steadiest = [t for t in trials if type(t.form) is not SumForm][-1]
        best = min(trials, key=lambda trial: error(trial) * (1 if trial is steadiest else 1.3))
        gains = ((mean.squares - best.squares) / sizes).mean(axis=1)
        chance = 1.3 * gains.std() * np.linalg.norm(shares)
        if error(best) > error(mean) / 2 and not shares @ gains > max(chance, 0.03 * error(mean)):
            best = mean
        best = best if error(mean) > 0 else mean

        if isinstance(best.form, SumForm):
            best.form.take_out(smooth, sparse.form.fit(full))
        if isinstance(best.form, KernelForm) and np.count_nonzero(train) < TUNING_ROWS:
            best.form.learn(full, _REFIT)
        model, spread, description = best.form.fit(full)

    # Error bars are stretched until they would have suited the held-out samples.
    promised = np.asarray(_deviations(*best.fitted[:2], points[held], True), float)
    promised = promised.reshape(truth.shape) ** 2
    stretch = (best.squares / np.maximum(promised, 1e-300)).mean(axis=0)
    variance = np.asarray(spread.variance) * np.clip(stretch, 0.5, 1e4)
    mse, shape, dtype = shares @ best.squares, smooth.offset.shape, points.dtype
    status = Status.success if np.isfinite(model.intercept).all() else Status.not_finite
    announce(status)
    return SurrogateFit(
        model=model,
        status=status,
        estimated_error=jnp.asarray(np.sqrt(mse).astype(dtype).reshape(shape)),
        relative_error=jnp.asarray(np.sqrt(mse / sizes).astype(dtype).reshape(shape)),
        spread=replace(spread, variance=jnp.asarray(variance.astype(dtype))),
        form=description,
        held_out=len(held),
    )


def _held_out(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A fifth of the distinct points, with their copies, which would otherwise flatter a fit."""
    live = np.flatnonzero(weights)
    _, first, point = np.unique(x[live], axis=0, return_index=True, return_inverse=True)
    if len(live) < 5:
        raise ValueError("`fit_surrogate` needs 5 samples or more; use `fit_mtensor` for fewer.")
    # If the points are a few levels measured over and over, new samples are copies too.
    labels = first[point.ravel()] if len(first) > len(live) / 3 else np.arange(len(live))
    distinct = np.unique(labels)
    count = max(1, min(len(distinct) // 5, _MOST_HELD_OUT))
    return live[np.isin(labels, np.random.default_rng(0).choice(distinct, count, replace=False))]
