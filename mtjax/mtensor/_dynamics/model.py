"""A learned vector field or map."""

from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._inputs import as_array, by_name
from ..._jit import array_library
from ..._modules import AbstractModule
from .._models import AbstractMTensorModel, TermModel


@final
class DynamicalSystem(AbstractModule):
    """dx/dt = field(x, u); or, if `discrete`, the next x. `field` takes states, then controls.

    >>> x = np.random.default_rng(0).normal(size=(50, 2))
    >>> print(mtjax.fit_dynamics(x, np.c_[x[:, 1], -4 * x[:, 0]]).model)
    dx0/dt = 1*x1
    dx1/dt = -4*x0
    """

    field: AbstractMTensorModel
    discrete: bool = eqx.field(static=True, default=False)

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.field.intercept.shape

    @property
    def controls(self) -> int:
        """The number of control inputs."""
        return len(self.field.basis.centre) - self.field.intercept.size

    def require_controls(self, controls: Any) -> None:
        if (controls is None) != (self.controls == 0):
            raise ValueError(f"This system has {self.controls} control inputs; pass just those.")

    def inputs(self, states: Any, controls: Any, *, sample: bool) -> Any:
        """The field's inputs, for one sample or a batch."""
        count, names = self.field.intercept.size, self.field.names
        self.require_controls(controls)
        states = as_array("states", by_name(states, names and names[:count], sample=sample))
        batch = () if sample else states.shape[:1]
        if states.shape != batch + self.state_shape:
            raise ValueError(
                f"The states have shape {states.shape}. Call `model(x)` on one, of shape "
                f"{self.state_shape}, and `model.predict(x)` on a batch along the first axis."
            )
        if controls is None:
            return states.reshape(*batch, count)
        controls = as_array("controls", by_name(controls, names and names[count:], sample=sample))
        shape = (*batch, self.controls)
        if controls.shape != shape and (*controls.shape, 1) != shape:
            raise ValueError(f"`controls` has shape {controls.shape}, not {shape}.")
        parts = states.reshape(*batch, count), controls.reshape(*batch, self.controls)
        return array_library(parts).concatenate(parts, axis=-1)

    def __call__(
        self, state: ArrayLike, control: ArrayLike | None = None
    ) -> Float[Array, "*state"]:
        """The derivative, or the next state, at one state."""
        return self.field(self.inputs(state, control, sample=True))

    def predict(
        self, states: ArrayLike, controls: ArrayLike | None = None
    ) -> Float[Array, "samples *state"]:
        """The derivative, or the next state, at each of a batch."""
        return self.field.predict(self.inputs(states, controls, sample=False))

    def vector_field(self, t: ArrayLike, y: ArrayLike, args: Any = None) -> Float[Array, "*state"]:
        """For `diffrax.ODETerm`. With controls, `args` is their value or a function of `t`."""
        if self.discrete:
            raise TypeError("A discrete map has no vector field; use `mtjax.simulate`.")
        control = (args(t) if callable(args) else args) if self.controls else None
        return self(y, control).astype(jnp.result_type(y, 1.0))  # pyright: ignore[reportArgumentType]

    def _written(self, names: Sequence[str] | None) -> tuple[TermModel, list[str]]:
        if not isinstance(self.field, TermModel):
            raise TypeError("A kernel model has no list of terms; fit with `mtjax.Sparse()`.")
        states = (f"x{i}" for i in range(self.field.intercept.size))
        default = self.field.names or [*states, *(f"u{i}" for i in range(self.controls))]
        return self.field, self.field.labels(default if names is None else names)  # pyright: ignore[reportArgumentType]

    def expand(self, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """Each term in the states' own units, with its coefficient in every equation."""
        field, labels = self._written(names)
        return field.expand(labels)

    def equation(self, names: Sequence[str] | None = None, digits: int | None = None) -> str:
        """`expand` as text. `names` are those of the states, then of the controls."""
        field, labels = self._written(names)
        sides = (line.split(" = ", 1)[1] for line in field.equation(labels, digits).split("\n"))
        left = "next {} = {}" if self.discrete else "d{}/dt = {}"
        return "\n".join(map(left.format, labels, sides))

    def __str__(self) -> str:
        readable = isinstance(self.field, TermModel) and self.field.is_readable
        return self.equation() if readable else repr(self)
