"""The sizes of a simulation's adaptive steps. Importing this imports diffrax, which is slow."""

from typing import Any, final

import diffrax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_STEPS_WITH_CONTROLS = 1000


@final
class _Controller(diffrax.PIDController):
    """Ends a run at a blow-up: a step that is as short as can be, and still moves a state far.

    Steps also get that short at a jump in the controls, or just before a time that they must hit.
    """

    def adapt_step_size(self, t0: Any, t1: Any, y0: Any, y1: Any, *others: Any) -> Any:
        *step, result = super().adapt_step_size(t0, t1, y0, y1, *others)
        calm = (self.rtol * abs(y1 - y0) <= (self.rtol * abs(y0) + 100 * self.atol) / 10).all()
        blown = ~calm & (t1 - t0 < 2 * jnp.asarray(self.dtmin))
        return *step, diffrax.RESULTS.where(blown, diffrax.RESULTS.dt_min_reached, result)


def step_control(ts: Array, tol: Array, sizes: Array, controls: Any) -> tuple[Any, int]:
    """The controller for times that begin at zero, and the steps that the controls demand.

    A system at rest would take ever longer steps, and never see a pulse in its controls.
    """
    ts = lax.stop_gradient(ts)
    span = abs(ts[-1])
    shortest = 8 * jnp.finfo(ts.dtype).eps * span
    longest = span / _STEPS_WITH_CONTROLS if callable(controls) else None
    controller = _Controller(tol, tol * sizes / 100, dtmin=shortest, dtmax=longest)
    if not callable(controls) and np.ndim(controls) < 2:
        return controller, 0
    demanded = len(ts) + _STEPS_WITH_CONTROLS * callable(controls)
    return diffrax.ClipStepSizeController(controller, step_ts=ts), demanded
