"""Almost linearly independent (ALI) regression."""

from typing import final

import equinox as eqx
from jaxtyping import ArrayLike

from ..._inputs import Data, as_count, as_nonnegative, require
from ..._trainable import FROZEN
from .._problem import Problem
from .._result import MTensorFit
from .base import AbstractMTensorSolver
from .rows import fit_independent_rows


@final
class ALI(AbstractMTensorSolver):
    """Keep the rows that are not nearly in the span of the others, and refit on all rows.

    A row is dropped if its squared distance from that span is under `tol` times the squared norm
    of its non-constant features; by default, if the distance is rounding error. At most
    `max_rows` are kept, and only with `max_rows` can the fit be traced. For r rows kept, time is
    O(samples * r * (inputs * functions + r)), and no samples x samples matrix is formed.

    >>> x = np.random.default_rng(0).uniform(size=(200, 10))
    >>> mtjax.fit_mtensor(x, x.sum(axis=1), solver=mtjax.ALI(max_rows=50)).model.z.shape
    (50,)
    """

    tol: Data = eqx.field(metadata=FROZEN)
    max_rows: int | None = eqx.field(static=True)

    def __init__(self, tol: ArrayLike | None = None, max_rows: int | None = None):
        self.tol = as_nonnegative("tol", 0.0 if tol is None else tol)
        require("tol", self.tol, self.tol < 1, "it is relative, and must be under 1")
        self.max_rows = None if max_rows is None else as_count("max_rows", max_rows)

    def solve(self, problem: Problem) -> MTensorFit:
        return fit_independent_rows(problem, self.tol, self.max_rows, None)
