"""The entry points of the self-tuning surrogate."""

import math
from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._inputs import as_array, as_nonnegative
from ..._jit import jit, require_eager
from ..._modules import replace
from ..._sharding import follows_data
from ..._status import Status, announce, progress
from .. import _process as process
from .._bases.base import AbstractBasis, Domain
from .._bases.polynomials import Legendre
from .._bases.waves import Fourier
from .._checks import pose
from .._error_bars import AbstractFitWithErrorBars, deviations
from .._models import AbstractMTensorModel
from .._problem import Problem
from .._rows import merged
from .choice import Choice


@follows_data()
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
class SurrogateFit(AbstractFitWithErrorBars):
    """A fitted `model`, its error bars, and what was chosen.

    `estimated_error` is the RMSE of each output on samples that were held out of every choice of
    terms and scales. `relative_error` is that over the RMSE, on the same samples, of
    predicting the mean of the others; so the mean itself scores 1.
    """

    model: AbstractMTensorModel
    status: Status
    estimated_error: Float[Array, "*outputs"]
    relative_error: Float[Array, "*outputs"]
    spread: process.KernelSpread | process.TermSpread
    form: str = eqx.field(static=True)
    held_out: int = eqx.field(static=True)

    def _facts(self) -> tuple[str, dict[str, object]]:
        errors = (np.asarray(a).ravel()[:8] for a in (self.estimated_error, self.relative_error))
        rmse, relative = (", ".join(f"{value:.3g}" for value in values) for values in errors)
        return "Surrogate", {
            "form": self.form,
            "estimated error": f"{rmse} (RMSE on {self.held_out} held-out samples)",
            "relative to the mean's": relative,
        }


@jit()
def _distinct(problem: Problem) -> Problem:
    """With copies merged and weights of mean one, so that neither's number changes the fit."""
    problem, _ = merged(problem)
    return replace(problem, weights=problem.weights / problem.mean_weight)


@follows_data()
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
    require_eager("`fit_surrogate`")
    inputs = max(math.prod(as_array("x", x).shape[1:]), 1)
    degree = 16 if inputs <= 4 else max(4, min(10, 600 // inputs))

    def posed(basis: AbstractBasis) -> Problem:
        return _distinct(pose(x, y, weights, basis))

    smooth = posed(Legendre(degree, domain=domain))
    with progress("choosing a surrogate", "stages") as bar:
        choice = Choice(smooth, lambda: posed(Fourier(degree, domain=domain)), bar.update)
        best = choice.winner()
        (model, spread, description), trial = choice.refitted(best)

    # Error bars are stretched until they would have suited the held-out samples.
    promised = np.asarray(deviations(*trial.fitted[:2], choice.points, True), float)
    promised = promised.reshape(trial.squares.shape) ** 2
    ratios = trial.squares / np.maximum(promised, 1e-300)
    # In mean square, and so that 1.96 deviations cover a new sample 95 times in 100.
    covering = np.quantile(ratios, 0.95, axis=0, method="weibull") / 1.96**2
    stretch = np.maximum(ratios.mean(axis=0), covering)
    variance = np.asarray(spread.variance) * np.clip(stretch, 0.5, 1e4)
    mse, shape, dtype = choice.shares @ best.squares, smooth.offset.shape, smooth.x.dtype
    of_mean = choice.shares @ choice.mean.squares
    relative = np.divide(mse, of_mean, out=np.ones_like(mse), where=of_mean > 0)
    status = Status.success if np.isfinite(np.asarray(model.intercept)).all() else Status.not_finite
    announce(status, depth=2)
    return SurrogateFit(
        model=model,
        status=status,
        estimated_error=jnp.asarray(np.sqrt(mse).astype(dtype).reshape(shape)),
        relative_error=jnp.asarray(np.sqrt(relative).astype(dtype).reshape(shape)),
        spread=replace(spread, variance=jnp.asarray(variance.astype(dtype))),
        form=description,
        held_out=len(choice.points),
    )
