"""How solvers see the covariates."""

from typing import Any

import scipy

from .base import AbstractCovariates
from .sparse import SparseCovariates


def as_structured(x: Any) -> AbstractCovariates | None:
    """A user's covariates, unless they are a plain array."""
    if isinstance(x, AbstractCovariates):
        return x
    if callable(x):
        raise TypeError(
            "Wrap a linear JAX function as `mtjax.OperatorCovariates(function, shape)`."
        )
    return SparseCovariates(x) if scipy.sparse.issparse(x) else None
