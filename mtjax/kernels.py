"""The pure, jitted functions of arrays that the models are made of."""

from .gmlm._formats.cp import contract
from .gmlm._likelihood import log_likelihood
from .mtensor._gram import gram, gram_matvec
from .mtensor._product_basis import evaluate_basis
from .mtensor._solve import solve

__all__ = ["contract", "evaluate_basis", "gram", "gram_matvec", "log_likelihood", "solve"]
