"""What every fit reports, while it runs and afterwards."""

import abc
import warnings
from typing import Any

import equinox as eqx
from jaxtyping import Array, Bool
from tqdm import tqdm

from ._jit import is_concrete
from ._modules import AbstractModule


class Status(eqx.Enumeration):
    """How a fit ended. Compare with `==`; `Status[fit.status]` is the message.

    >>> mtjax.Status[mtjax.Status.success]
    'converged'
    """

    success = "converged"
    out_of_steps = (
        "the fit ran out of steps; raise `max_steps` or the penalty. A tensor regression can go on "
        "with `init=fit.model`; if its components keep growing, lower the rank"
    )
    stalled = (
        "the fit stalled short of an optimum; try another link or solver, a smaller learning "
        "rate, or a `ridge`"
    )
    separation = (
        "separation: some labels, or a group of zero counts, can be predicted perfectly, so the "
        "likelihood has no maximum and the coefficients' size is arbitrary; add a `ridge`"
    )
    invalid_input = (
        "the input holds NaN, infinity or a value out of range; "
        "make the same call outside jit to see where"
    )
    not_finite = (
        "the fit overflowed, or found no mean that the family allows; rescale the data, use "
        "float64, or leave `scale`, `domain`, `link` and `intercept` at their defaults"
    )


_CONVERGED = Status[Status.success]


class FitWarning(UserWarning):
    """An eager fit returned a model without having converged."""


def progress(what: str, unit: str, items: Any = None, delay: float = 2, **settings: Any) -> tqdm:
    """A bar that shows only if the work lasts, and is gone afterwards."""
    return tqdm(items, what, unit=f" {unit}", leave=False, delay=delay, **settings)


class AbstractFit(AbstractModule):
    """The result of a fit: a model, and diagnostics that the model does not carry."""

    status: eqx.AbstractVar[Status]

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.status == Status.success  # pyright: ignore[reportReturnType]

    @abc.abstractmethod
    def _facts(self) -> tuple[str, dict[str, object]]:
        """The title and the rows of the summary."""

    def _shown(self) -> dict[str, object]:
        ended = (
            Status[self.status].split(";")[0]
            if is_concrete(self.status) and self.converged.ndim == 0
            else None
        )
        return {"model": getattr(self, "model", None), "status": ended}

    def summary(self) -> str:
        """A short report, for `print`."""
        title, facts = self._facts()
        facts = {**facts, "status": Status[self.status]}
        width = max(map(len, facts))
        return "\n".join([title, *(f"  {name:<{width}}  {fact}" for name, fact in facts.items())])


def announce(status: Status, depth: int = 1, expected: Status = Status.success) -> None:
    """Tell the caller of an eager fit that it failed or stopped short.

    `depth` is the number of mtjax's functions between the caller and this one.
    """
    if not is_concrete(status):
        return
    # Compared on the host: `==` on two codes would compile.
    if (message := Status[status]) == _CONVERGED or message == Status[expected]:
        return
    if message == Status[Status.not_finite]:
        raise ValueError(message)
    warnings.warn(message, FitWarning, stacklevel=2 + depth)
