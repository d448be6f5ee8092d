"""Least squares, with or without a ridge."""

from typing import Literal, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..._inputs import Data, as_nonnegative
from ..._jit import jit, unless
from ..._trainable import FROZEN
from .._problem import Diagnostics, Problem
from .._result import MTensorFit
from .._solve import solve
from .base import AbstractMTensorSolver
from .explicit import solve_explicit
from .ridge_path import choose_alpha
from .rows import fit_independent_rows


@final
class LeastSquares(AbstractMTensorSolver):
    """The least squares fit of least norm, which interpolates wherever it can.

    It costs one Gram matrix and its Cholesky factor. If that matrix is singular, as with repeated
    points, the independent rows are refitted instead. With no more features than rows, the
    coefficients are solved for explicitly.

    >>> x = np.random.default_rng(0).uniform(size=(40, 6))
    >>> fit = mtjax.fit_mtensor(x, np.sin(x.sum(axis=1)), solver=mtjax.LeastSquares())
    >>> np.allclose(fit.model.predict(x), np.sin(x.sum(axis=1)))
    True
    """

    def solve(self, problem: Problem) -> MTensorFit:
        return _solve(problem, None)


@final
class Ridge(AbstractMTensorSolver):
    """Minimise the weighted sum of squared errors plus `alpha * |C|^2`.

    `alpha` does not depend on the units of x or y. `"auto"` takes the one of least leave-one-out
    error, at the cost of an eigendecomposition; derivatives hold that choice fixed.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(size=(100, 6))
    >>> fit = mtjax.fit_mtensor(x, x[:, 0] + rng.normal(size=100), solver=mtjax.Ridge("auto"))
    >>> bool(fit.alpha > 0.01)
    True
    """

    alpha: Data | None = eqx.field(metadata=FROZEN)

    def __init__(self, alpha: ArrayLike | Literal["auto"] | None = "auto"):
        if isinstance(alpha, str) and alpha != "auto":
            raise ValueError(f'`alpha` must be a number or "auto", not {alpha!r}.')
        automatic = alpha is None or isinstance(alpha, str)
        self.alpha = None if automatic else as_nonnegative("alpha", alpha)

    @property
    def chooses(self) -> bool:
        return self.alpha is None

    def solve(self, problem: Problem) -> MTensorFit:
        if self.alpha is None:
            return _solve(problem, choose_alpha(problem))
        return _solve(problem, self.alpha.astype(problem.x.dtype))  # pyright: ignore[reportArgumentType]


@jit()
def by_cholesky(
    problem: Problem, alpha: Array | None, only: Array | None = None
) -> tuple[Array, MTensorFit]:
    """Whether the fit is reliable, and the fit. `only` is as in `kernels.solve`."""
    cores, live = problem.basis(problem.x), problem.weights > 0
    ridge = (0 if alpha is None else alpha) / jnp.where(live, problem.weights, 1)
    z, constant, reliable, loo = solve(
        cores,
        problem.y,
        ridge,
        live,
        intercept=problem.intercept,
        leave_one_out=problem.leave_one_out,
        only=only,
    )
    squared_error = problem.weights @ (ridge[:, None] * z) ** 2
    diagnostics = Diagnostics(reliable, live.sum(), squared_error, loo)
    rows = jnp.where(live, jnp.arange(problem.samples, dtype=jnp.int32), -1)
    model = problem.kernel_model(constant, cores, z)
    return reliable, problem.report(model, diagnostics, alpha, rows)


def gram_memory(problem: Problem) -> int:
    matrices = 5 if problem.leave_one_out else 2
    return problem.samples * (matrices * problem.samples + 4 * problem.basis.scale.size)


def _solve(problem: Problem, alpha: Array | None) -> MTensorFit:
    if problem.few_features:
        return solve_explicit(problem, alpha)
    remedy = "Leave out the `solver`, or use `mtjax.ALI(max_rows=...)`, which forms no Gram matrix."
    problem.require_memory(gram_memory(problem), remedy)
    reliable, fit = by_cholesky(problem, alpha)
    return unless(reliable, fit, lambda: fit_independent_rows(problem, 0.0, problem.samples, alpha))
