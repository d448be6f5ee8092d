"""Continuing a function linearly outside the range of its data."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ._bases.base import Points

# The function is kept this share of an input's range past its ends, where new samples still fall.
MARGIN = 0.05


def with_linear_tails(
    function: Callable[[Points], Array],
    x: Points,
    box: Float[Array, "2 inputs"],
    linear: Bool[Array, " inputs"],
) -> Array:
    """The function inside the box, and a line from its nearest point outside.

    The line has the slope of a chord across the box, since a polynomial fitted to noise is least
    reliable at its very ends. Only the `linear` inputs count as leaving the box.
    """
    low, high = box
    width = high - low
    nearest = jnp.clip(x, low - MARGIN * width, high + MARGIN * width)
    nearest = jnp.where(linear & (width > 0), nearest, x)
    beyond = x - nearest
    chords = (abs(beyond) / jnp.where(width > 0, width, 1)).max(axis=1)
    values = function(nearest)

    def continued() -> Array:
        inner = nearest - beyond / jnp.where(chords > 0, chords, 1)[:, None]
        return values + (chords * (values - function(inner)).T).T

    return lax.cond((chords > 0).any(), continued, lambda: values)
