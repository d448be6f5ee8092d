"""Bases of one input."""

from .custom import CustomBasis
from .polynomials import Chebyshev, Hermite, Legendre, Monomial
from .spline import BSpline
from .waves import CosinePowers, Fourier

BASES = {
    "legendre": Legendre,
    "chebyshev": Chebyshev,
    "hermite": Hermite,
    "monomial": Monomial,
    "cosine_powers": CosinePowers,
    "fourier": Fourier,
    "bspline": BSpline,
    "custom": CustomBasis,
}
