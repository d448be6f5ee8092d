"""What a solver does."""

import abc

from ..._modules import AbstractModule
from .._problem import Problem
from .._result import MTensorFit


class AbstractMTensorSolver(AbstractModule):
    """A way to find the coefficients. Every solver accepts rows of zero weight."""

    @property
    def chooses(self) -> bool:
        """Whether it chooses among models, a choice that copies of a sample would mislead."""
        return False

    @abc.abstractmethod
    def solve(self, problem: Problem) -> MTensorFit: ...
