"""What every fit reports."""

import abc
import warnings

import equinox as eqx
from jaxtyping import Array, Bool

from ._jit import is_concrete


class Status(eqx.Enumeration):
    """How a fit ended. Compare with `==`; `Status[fit.status]` is the message.

    >>> mtjax.Status[mtjax.Status.success]
    'converged'
    """

    success = "converged"
    invalid_input = (
        "the input holds NaN, infinity or a value out of range; "
        "make the same call outside jit to see where"
    )
    not_finite = (
        "the fit overflowed; rescale the data, leave `scale` and `domain` at their defaults, "
        "or use float64"
    )


class FitWarning(UserWarning):
    """An eager fit returned a model without having converged."""


class AbstractFit(eqx.Module):
    """The result of a fit: a model, and diagnostics that the model does not carry."""

    status: eqx.AbstractVar[Status]

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.status == Status.success  # pyright: ignore[reportReturnType]

    @abc.abstractmethod
    def _facts(self) -> tuple[str, dict[str, object]]:
        """The title and the rows of the summary."""

    def summary(self) -> str:
        """A short report, for `print`."""
        title, facts = self._facts()
        facts = {**facts, "status": Status[self.status]}
        width = max(map(len, facts))
        return "\n".join([title, *(f"  {name:<{width}}  {fact}" for name, fact in facts.items())])


def announce(status: Status) -> None:
    """Tell the caller of an eager fit that it failed or stopped short."""
    if not is_concrete(status):
        return
    # Compared on the host: `==` on two codes would compile.
    message = Status[status]
    if message == Status[Status.not_finite]:
        raise ValueError(message)
    if message != Status[Status.success]:
        warnings.warn(message, FitWarning, stacklevel=3)
