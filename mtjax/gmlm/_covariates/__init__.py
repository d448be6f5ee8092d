"""How solvers see the covariates."""

from typing import Any

import scipy.sparse

from .base import AbstractCovariates
from .sparse import SparseCovariates


def as_structured(x: Any) -> AbstractCovariates | None:
    """A user's covariates, unless they are a plain array."""
    if scipy.sparse.issparse(x):
        return SparseCovariates(x)
    if callable(x) or hasattr(x, "matvec"):
        raise TypeError(
            "Wrap a linear JAX function as `mtjax.OperatorCovariates(function, shape)`."
        )
    return x if isinstance(x, AbstractCovariates) else None
