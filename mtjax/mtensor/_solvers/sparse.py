"""An l0 fit over the fibres of the m-tensor."""

import functools
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._jit import jit, require_eager
from ..._memory import require_memory
from ..._modules import replace
from ..._status import progress
from ..._threads import threads_for
from .._problem import Diagnostics, Problem
from .._result import MTensorFit
from .._sparse.dictionary import Dictionary, as_table
from .._sparse.search import Effort, search
from .._sparse.units import in_own_units
from .base import AbstractMTensorSolver


@final
class Sparse(AbstractMTensorSolver):
    """Find the few products of basis functions that the data demand, for each output.

    Candidates are never listed. One matrix product scores all pairs of functions against the
    residual, and another all extensions of the present terms by one factor. Terms of three to six
    factors that nothing hints at are drawn by leverage scores. The search is eager, and runs on
    the host; its result is a differentiable `TermModel`.

    >>> x = np.random.default_rng(0).uniform(0, 5, size=(200, 20))
    >>> fit = mtjax.fit_mtensor(x, 2 + x[:, 3] * x[:, 11] ** 2, solver=mtjax.Sparse())
    >>> print(fit.model)
    y = 2 + 1*x3*x11**2
    """

    @property
    def chooses(self) -> bool:
        return True

    def solve(self, problem: Problem) -> MTensorFit:
        return fit_sparse(problem, Effort())


def fit_sparse(
    problem: Problem, effort: Effort, errors: Any = 0.0, own_units: bool = False
) -> MTensorFit:
    """`errors` estimate the RMS of each output's error, where that is smooth along the rows."""
    require_eager("`Sparse`")
    remedy = "Use fewer samples or a lower degree."
    numbers = 8 * problem.samples * max(problem.basis.scale.size, 100)
    require_memory(8 * numbers, f"A sparse fit of {problem.samples:,} samples", remedy)
    cores, y, weights, offset = jax.device_get(
        (_unscaled(problem), problem.y, problem.weights, problem.offset)
    )
    if not np.isfinite(cores).all():
        raise ValueError("The basis overflowed on `x`; leave `domain` at its default.")
    live, eps = weights > 0, float(np.finfo(y.dtype).eps)
    dictionary = Dictionary(cores[..., live].astype(float), weights[live].astype(float), eps)
    found, squares, loo = [], [], np.zeros(y.shape)
    errors, floor = np.broadcast_to(errors, y.shape[1]), (16 * eps) ** 2
    written = functools.cache(lambda index: problem.basis.written(index)[1])
    outputs = progress("searching", "outputs", y[live].T)
    with threads_for(cores.size):
        for output, column in enumerate(outputs):
            size = float(abs(column.astype(float) + offset.flat[output]).max()) or 1.0
            target = dictionary.root * column / size
            error = errors[output] / size
            subset = search(dictionary, target, floor, problem.intercept, effort, error)
            if own_units and subset.variance() > floor:
                subset = in_own_units(dictionary, written, subset, offset.flat[output] / size)
            norms = np.linalg.norm(dictionary.fibres(subset.terms), axis=1)
            found.append(dict(zip(subset.terms, size * subset.amounts / norms, strict=True)))
            squares.append(subset.error * size**2 * weights[live].mean())
            if problem.leave_one_out:
                slack = 1 - (subset.inverse @ subset.fibres * subset.fibres).sum(axis=0)
                residual = size * subset.residual / dictionary.root
                loo[live, output] = residual / np.maximum(slack, eps)

    terms = sorted(set().union(*found) - {()}, key=lambda term: (len(term), term))
    coefficients = np.array([[one.get(term, 0) for one in found] for term in [(), *terms]])
    coefficients, squares, loo = (np.asarray(a, y.dtype) for a in (coefficients, squares, loo))
    cancels = abs(coefficients[0] + offset.ravel()) < 16 * eps * abs(offset.ravel())
    coefficients[0, cancels] = -offset.ravel()[cancels]
    fit = _report(problem, coefficients[0], np.int32(len(coefficients)), squares, loo)
    # Put in afterwards, since a new number of terms would compile the report anew.
    table, shape = (as_table(terms) + 1).astype(np.int32), (len(terms), *offset.shape)
    table, coefficients = jax.device_put((table, coefficients[1:].reshape(shape)))
    return replace(fit, model=replace(fit.model, terms=table, coefficients=coefficients))


@jit()
def _unscaled(problem: Problem) -> Array:
    return problem.basis.unscaled(problem.x) * (problem.basis.scale != 0)[..., None]


@jit()
def _report(problem: Problem, constant: Any, rank: Any, errors: Any, loo: Any) -> MTensorFit:
    """Scales mean nothing to this fit, and their products could underflow, so they become 1."""
    used = (problem.basis.scale != 0).astype(problem.x.dtype)
    problem = replace(problem, basis=replace(problem.basis, scale=used))
    model = problem.term_model(constant, jnp.zeros((0, 1), jnp.int32), problem.y[:0])
    loo_residuals = loo if problem.leave_one_out else None
    return problem.report(model, Diagnostics(jnp.array(True), rank, errors, loo_residuals), None)
