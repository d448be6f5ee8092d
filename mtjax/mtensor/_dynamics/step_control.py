"""The sizes of a simulation's adaptive steps. Importing this imports diffrax, which is slow."""

from typing import Any, final

import diffrax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_STEPS_WITH_CONTROLS = 1000


@final
class _Clipped(diffrax.ClipStepSizeController):
    """Lands on every given time. The sliver of a step that this can take is no blow-up."""

    def adapt_step_size(self, t0: Any, t1: Any, *others: Any) -> Any:
        *step, result = super().adapt_step_size(t0, t1, *others)
        sliver = t1 - t0 < self.controller.dtmin / 2  # pyright: ignore[reportAttributeAccessIssue]
        return *step, diffrax.RESULTS.where(sliver, diffrax.RESULTS.successful, result)


def step_control(ts: Array, tol: Array, sizes: Array, controls: Any) -> tuple[Any, int]:
    """The controller for times that begin at zero, and the steps that the controls demand.

    A system at rest would take ever longer steps, and never see a pulse in its controls.
    """
    ts = lax.stop_gradient(ts)
    span = abs(ts[-1])
    # At a blow-up the steps shrink until time stands still.
    shortest = 8 * jnp.finfo(ts.dtype).eps * span
    longest = span / _STEPS_WITH_CONTROLS if callable(controls) else None
    controller = diffrax.PIDController(
        tol, tol * sizes / 100, dtmin=shortest, dtmax=longest, force_dtmin=False
    )
    if callable(controls):
        return _Clipped(controller, step_ts=ts), len(ts) + _STEPS_WITH_CONTROLS
    if np.ndim(controls) == 2:
        return _Clipped(controller, step_ts=ts), len(ts)
    return controller, 0
