"""Distributions of a response."""

from .categorical import Binomial, Multinomial
from .continuous import Gamma, Gaussian, InverseGaussian
from .counts import NegativeBinomial, Poisson

FAMILIES = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "negative_binomial": NegativeBinomial,
    "multinomial": Multinomial,
}
