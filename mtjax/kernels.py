"""The pure, jitted functions of arrays that the models are made of."""

from .mtensor._gram import gram, gram_matvec
from .mtensor._product_basis import evaluate_basis
from .mtensor._solve import solve

__all__ = ["evaluate_basis", "gram", "gram_matvec", "solve"]
