"""The entry point of m-tensor regression."""

import functools
from collections.abc import Sequence

from jaxtyping import ArrayLike

from .._sharding import follows_data
from .._status import announce
from ._automatic.fit import fit_automatic
from ._bases.base import AbstractBasis
from ._bases.polynomials import Legendre
from ._checks import checked_solver, pose
from ._product_basis import group_inputs
from ._result import MTensorFit
from ._rows import fit_without_copies
from ._solvers.base import AbstractMTensorSolver


@follows_data()
def fit_mtensor(
    x: ArrayLike,
    y: ArrayLike,
    basis: AbstractBasis | Sequence[AbstractBasis] = Legendre(4),
    solver: AbstractMTensorSolver | None = None,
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
            `Iterative(...)` or `Sparse()`. Without one, the ridge and any basis scales left out
            are chosen by leave-one-out, and the fit has `predict_std`.
        weights: Of each sample's squared error. A sample of weight zero has no effect at all.
        intercept: Leave the constant unpenalised, so that shifting `y` only shifts the fit.
        leave_one_out: Also compute each sample's error in a fit without it and its copies, in
            closed form. The basis, and whatever the fit chose, are held fixed.

    Except with `Sparse`, the fit runs under `jax.jit` and `jax.vmap`, and is differentiable in both
    modes with respect to `x`, `y`, the weights, the basis scales and `alpha`.

    >>> x = np.random.default_rng(0).uniform(-1, 1, size=(200, 3))
    >>> fit = mtjax.fit_mtensor(x, x[:, 0] * x[:, 1] ** 2 + x[:, 2])
    >>> round(float(fit.model([0.5, 0.2, 0.1])), 9)
    0.12
    """
    solver = None if solver is None else checked_solver(solver)
    problem = pose(x, y, weights, basis, solver, bool(intercept), bool(leave_one_out))
    if solver is None:
        groups = group_inputs(basis, problem.x.shape[1])
        fit = fit_without_copies(functools.partial(fit_automatic, groups), problem)
    elif solver.chooses or leave_one_out:
        fit = fit_without_copies(solver.solve, problem)
    else:
        fit = solver.solve(problem)
    announce(fit.status, depth=2)
    return fit
