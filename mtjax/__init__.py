"""Differentiable tensor regression in JAX."""

import importlib

from . import kernels
from ._saving import load, save
from ._status import FitWarning, Status
from ._trainable import trainable
from .gmlm._batchwise import fit_gmlm_batches
from .gmlm._covariance import ARMA
from .gmlm._covariates.sparse import SparseCounts, SparseCovariates
from .gmlm._covariates.wrappers import OperatorCovariates
from .gmlm._families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    Multinomial,
    NegativeBinomial,
    Poisson,
)
from .gmlm._families.base import AbstractFamily
from .gmlm._families.tensor_normal import TensorNormal
from .gmlm._fit import fit_gmlm, fit_ptotr, fit_totr
from .gmlm._formats import CP, OuterProduct, TensorRing, TensorTrain, Tucker
from .gmlm._links import AbstractLink, CLogLog, Identity, Inverse, Log, Logit, Probit, Sqrt
from .gmlm._model import GMLM
from .gmlm._nested import NestedTest, nested_test
from .gmlm._result import GMLMFit, SelectionPath
from .gmlm._solvers.gradient import Gradient
from .gmlm._solvers.irls import IRLS
from .gmlm._solvers.multiplicative import Multiplicative
from .mtensor._bases.base import AbstractBasis
from .mtensor._bases.custom import CustomBasis
from .mtensor._bases.polynomials import Chebyshev, Hermite, Legendre, Monomial
from .mtensor._bases.spline import BSpline
from .mtensor._bases.waves import CosinePowers, Fourier
from .mtensor._dynamics.fit import DynamicsFit, fit_dynamics
from .mtensor._dynamics.model import DynamicalSystem
from .mtensor._dynamics.simulate import SimulationWarning, simulate
from .mtensor._fit import fit_mtensor
from .mtensor._format import MTensor
from .mtensor._models import KernelModel, SumModel, TermModel
from .mtensor._result import MTensorFit
from .mtensor._sobol import SobolIndices, sobol_indices
from .mtensor._solvers.ali import ALI
from .mtensor._solvers.iterative import Iterative
from .mtensor._solvers.least_squares import LeastSquares, Ridge
from .mtensor._solvers.sparse import Sparse
from .mtensor._solvers.spectral import Truncated
from .mtensor._stream.fit import StreamFit, fit_stream
from .mtensor._surrogate.fit import SurrogateFit, fit_surrogate, log_marginal_likelihood

__version__ = "0.1.0"

__all__ = [
    "ALI",
    "ARMA",
    "CP",
    "GMLM",
    "IRLS",
    "AbstractBasis",
    "AbstractFamily",
    "AbstractLink",
    "BSpline",
    "Binomial",
    "CLogLog",
    "Chebyshev",
    "CosinePowers",
    "CustomBasis",
    "DynamicalSystem",
    "DynamicsFit",
    "FitWarning",
    "Fourier",
    "GMLMFit",
    "Gamma",
    "Gaussian",
    "Gradient",
    "Hermite",
    "Identity",
    "Inverse",
    "InverseGaussian",
    "Iterative",
    "KernelModel",
    "LeastSquares",
    "Legendre",
    "Log",
    "Logit",
    "MTensor",
    "MTensorFit",
    "Monomial",
    "Multinomial",
    "Multiplicative",
    "NegativeBinomial",
    "NestedTest",
    "OperatorCovariates",
    "OuterProduct",
    "Poisson",
    "Probit",
    "Ridge",
    "SelectionPath",
    "SimulationWarning",
    "SobolIndices",
    "Sparse",
    "SparseCounts",
    "SparseCovariates",
    "Sqrt",
    "Status",
    "StreamFit",
    "SumModel",
    "SurrogateFit",
    "TensorNormal",
    "TensorRing",
    "TensorTrain",
    "TermModel",
    "Truncated",
    "Tucker",
    "fit_dynamics",
    "fit_gmlm",
    "fit_gmlm_batches",
    "fit_mtensor",
    "fit_ptotr",
    "fit_stream",
    "fit_surrogate",
    "fit_totr",
    "kernels",
    "load",
    "log_marginal_likelihood",
    "nested_test",
    "save",
    "simulate",
    "sobol_indices",
    "trainable",
]


def __getattr__(name: str) -> object:
    if name in ("imaging", "plot", "problems", "sklearn"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
