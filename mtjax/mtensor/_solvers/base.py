"""What a solver does."""

import abc

from ..._modules import AbstractModule
from .._problem import Problem
from .._result import MTensorFit


class AbstractMTensorSolver(AbstractModule):
    """A way to find the coefficients. Every solver accepts rows of zero weight."""

    @abc.abstractmethod
    def solve(self, problem: Problem) -> MTensorFit: ...
