"""The entry point of m-tensor regression."""

from collections.abc import Sequence

from jaxtyping import ArrayLike

from .._sharding import any_mesh
from .._status import announce
from ._bases.base import AbstractBasis
from ._bases.polynomials import Legendre
from ._checks import checked_solver, pose
from ._result import MTensorFit
from ._solvers.base import AbstractMTensorSolver
from ._solvers.least_squares import LeastSquares


@any_mesh()
def fit_mtensor(
    x: ArrayLike,
    y: ArrayLike,
    basis: AbstractBasis | Sequence[AbstractBasis] = Legendre(4),
    solver: AbstractMTensorSolver = LeastSquares(),
    *,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    leave_one_out: bool = False,
) -> MTensorFit:
    """Fit `y` on all products of one basis function per input, without forming them.

    Args:
        x: The points, (samples, inputs), or (samples,) for one input.
        y: The responses, (samples, ...). All outputs share one factorisation.
        basis: One basis for all inputs, or one for each.
        solver: `LeastSquares()`, `Ridge(alpha)`, `Truncated(rank)`, `ALI(...)`,
            `Iterative(...)` or `Sparse()`.
        weights: Of each sample's squared error. A sample of weight zero has no effect at all.
        intercept: Leave the constant unpenalised, so that shifting `y` only shifts the fit.
        leave_one_out: Also compute each sample's error in a fit without it, in closed form.
            The basis, and the rows or directions that a solver chose, are held fixed.

    Except with `Sparse`, the fit runs under `jax.jit` and `jax.vmap`, and is differentiable in both
    modes with respect to `x`, `y`, the weights, the basis scales and `alpha`.

    >>> x = np.random.default_rng(0).uniform(-1, 1, size=(200, 3))
    >>> fit = mtjax.fit_mtensor(x, x[:, 0] * x[:, 1] ** 2 + x[:, 2])
    >>> round(float(fit.model([0.5, 0.2, 0.1])), 9)
    0.12
    """
    solver = checked_solver(solver)
    fit = solver.solve(pose(x, y, weights, basis, solver, bool(intercept), bool(leave_one_out)))
    announce(fit.status, depth=2)
    return fit
