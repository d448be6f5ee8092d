"""Differentiable tensor regression in JAX."""

import importlib

from . import kernels
from ._status import FitWarning, Status
from ._trainable import trainable
from .mtensor._bases import (
    AbstractBasis,
    BSpline,
    Chebyshev,
    CosinePowers,
    CustomBasis,
    Fourier,
    Hermite,
    Legendre,
    Monomial,
)
from .mtensor._fit import fit_mtensor
from .mtensor._format import MTensor
from .mtensor._models import KernelModel, TermModel
from .mtensor._result import MTensorFit
from .mtensor._solvers.ali import ALI
from .mtensor._solvers.least_squares import LeastSquares, Ridge
from .mtensor._solvers.spectral import Truncated

__version__ = "0.1.0"

__all__ = [
    "ALI",
    "AbstractBasis",
    "BSpline",
    "Chebyshev",
    "CosinePowers",
    "CustomBasis",
    "FitWarning",
    "Fourier",
    "Hermite",
    "KernelModel",
    "LeastSquares",
    "Legendre",
    "MTensor",
    "MTensorFit",
    "Monomial",
    "Ridge",
    "Status",
    "TermModel",
    "Truncated",
    "fit_mtensor",
    "kernels",
    "trainable",
]


def __getattr__(name: str) -> object:
    if name == "problems":
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
