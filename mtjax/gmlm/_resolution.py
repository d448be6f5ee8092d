"""Refusing data whose signal float32 would round away."""

from typing import Any

import numpy as np

from .._inputs import USE_FLOAT64, require_resolution
from .._jit import array_library, is_concrete, is_eager
from ._covariates.base import AbstractCovariates
from ._covariates.sparse import AbstractSparse
from ._families import Poisson
from ._families.base import AbstractFamily
from ._links import AbstractLink, Identity

# Past these mean counts, rounding is several percent of a Poisson deviance. For sparse counts that
# is a difference of sums over all entries, so the limit is far lower.
_LARGEST_COUNT, _LARGEST_SPARSE_COUNT = 3e10, 1e5


def require_float32_resolves(
    x: Any, y: Any, data: Any, family: AbstractFamily, link: AbstractLink
) -> None:
    """`x` and `y` are not yet rounded. Entries that `data` gives no weight do not count."""
    dtype = np.dtype(np.float32)
    if not isinstance(x, AbstractCovariates):
        require_resolution("x", x, dtype, 1e-3)
    if not (is_eager() or is_concrete(y, data)):
        return
    xp = array_library(y, data)
    if isinstance(y, AbstractSparse):
        counts = xp.asarray(y.values)
        _require_small(counts.sum() / max(xp.count_nonzero(counts), 1), _LARGEST_SPARSE_COUNT)
    elif isinstance(family, Poisson):
        _require_small(xp.mean(xp.asarray(data.y)), _LARGEST_COUNT)
    elif family.has_dispersion:
        seen = y if data.weights is None else xp.where(data.weights > 0, y, np.nan)
        has_level = data.offset is not None and isinstance(link, Identity)
        require_resolution("y", seen, dtype, 2e-2, data.offset if has_level else None)


def _require_small(count: Any, largest: float) -> None:
    if count > largest:
        raise ValueError(
            f"The counts in `y` average {count:.3g}, and float32 cannot resolve their noise past "
            f"{largest:g}. {USE_FLOAT64}"
        )
