"""Test functions, vector fields and samplers.

Each function takes NumPy or JAX points along the last axis. `DOMAINS[function]` is a test
function's usual `(low, high)`.
"""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.stats import qmc

from ._jit import array_library


def latin_hypercube(
    samples: int, inputs: int, domain: tuple[ArrayLike, ArrayLike] = (0.0, 1.0), *, seed: int = 0
) -> Float[np.ndarray, "samples inputs"]:
    """Random points, one in each of `samples` equal slices of every input's range.

    >>> x = mtjax.problems.latin_hypercube(4, 2, (0, 4))
    >>> sorted(x[:, 0].astype(int).tolist())
    [0, 1, 2, 3]
    """
    low, high = (np.asarray(end, float) for end in domain)
    return low + (high - low) * qmc.LatinHypercube(inputs, rng=seed).random(samples)


def rosenbrock(x: Any) -> Any:
    """The sum of 100 (x_{i+1} - x_i^2)^2 + (x_i - 1)^2, in any number of inputs.

    >>> float(mtjax.problems.rosenbrock(np.ones(5)))
    0.0
    """
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (x[..., :-1] - 1) ** 2).sum(axis=-1)


def _columns(x: Any) -> tuple[Any, Any]:
    xp = array_library(x)
    return xp, xp.moveaxis(xp.asarray(x), -1, 0)


def ishigami(x: Any) -> Any:
    """sin x_0 + 7 sin^2 x_1 + 0.1 x_2^4 sin x_0."""
    xp, (a, b, c) = _columns(x)
    return xp.sin(a) * (1 + 0.1 * c**4) + 7 * xp.sin(b) ** 2


def friedman(x: Any) -> Any:
    """Friedman's function of five inputs; any more have no effect."""
    xp, (a, b, c, d, e, *_) = _columns(x)
    return 10 * xp.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def sobol_g(x: Any) -> Any:
    """Sobol's product of (|4 x_i - 2| + a_i) / (1 + a_i), with a_i = i^2 from 0. It has kinks."""
    a = np.arange(x.shape[-1]) ** 2
    return ((abs(4 * x - 2) + a) / (1 + a)).prod(axis=-1)


def borehole(x: Any) -> Any:
    """The flow of water through a borehole between two aquifers; 8 inputs."""
    xp, (radius, reach, upper, upper_head, lower, lower_head, length, conductivity) = _columns(x)
    log = xp.log(reach / radius)
    resistance = log * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    return 2 * np.pi * upper * (upper_head - lower_head) / resistance


def piston(x: Any) -> Any:
    """The cycle time of a piston; 7 inputs."""
    xp, (mass, area, start, spring, pressure, ambient, filling) = _columns(x)
    force, gas = (
        pressure * area + 19.62 * mass - spring * start / area,
        pressure * start * ambient / filling,
    )
    volume = area / (2 * spring) * (xp.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * xp.sqrt(mass / (spring + area**2 * gas / volume**2))


def robot_arm(x: Any) -> Any:
    """The reach of an arm, from the angles and then the lengths of its four segments."""
    xp = array_library(x)
    angles, lengths = x[..., :4].cumsum(axis=-1), x[..., 4:]
    return xp.hypot(*((lengths * wave(angles)).sum(axis=-1) for wave in (xp.cos, xp.sin)))


def otl_circuit(x: Any) -> Any:
    """The midpoint voltage of a push-pull circuit; 6 inputs."""
    _, (base1, base2, feedback, collector1, collector2, gain) = _columns(x)
    base, load = 12 * base2 / (base1 + base2), gain * (collector2 + 9)
    return ((base + 0.74) * load + feedback * (11.35 + 0.74 * load / collector1)) / (
        load + feedback
    )


def wing_weight(x: Any) -> Any:
    """The weight of a light aircraft's wing; 10 inputs."""
    xp, (area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint) = _columns(x)
    cosine = xp.cos(xp.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    weight = 0.036 * area**0.758 * fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return shape * weight + area * paint


def product_peak(x: Any) -> Any:
    """Genz's product of 1 / (1 + 4 (x_i - 0.4)^2), in any number of inputs."""
    return (1 / (1 + 4 * (x - 0.4) ** 2)).prod(axis=-1)


def lorenz(x: Any, sigma: float = 10.0, rho: float = 28.0, beta: float = 8 / 3) -> Any:
    """The derivatives of Lorenz's three states."""
    xp, (a, b, c) = _columns(x)
    return xp.stack([sigma * (b - a), a * (rho - c) - b, a * b - beta * c], axis=-1)


def lorenz96(x: Any, forcing: float = 8.0) -> Any:
    """The derivatives (x_{i+1} - x_{i-2}) x_{i-1} - x_i + forcing, of states on a ring."""
    following, second, previous = (array_library(x).roll(x, k, axis=-1) for k in (-1, 2, 1))
    return (following - second) * previous - x + forcing


def kuramoto(x: Any, frequencies: Any = 1.0, coupling: float = 1.0) -> Any:
    """The derivatives of phases: frequencies_i + coupling * the mean over j of sin(x_j - x_i)."""
    xp = array_library(x)
    sine, cosine = xp.sin(x), xp.cos(x)
    pull = sine.mean(axis=-1, keepdims=True) * cosine - cosine.mean(axis=-1, keepdims=True) * sine
    return frequencies + coupling * pull


DOMAINS = {
    rosenbrock: (-5, 10),
    ishigami: (-np.pi, np.pi),
    friedman: (0, 1),
    sobol_g: (0, 1),
    borehole: (
        (0.05, 100, 63070, 990, 63.1, 700, 1120, 9855),
        (0.15, 50000, 115600, 1110, 116, 820, 1680, 12045),
    ),
    piston: (
        (30, 0.005, 0.002, 1000, 90000, 290, 340),
        (60, 0.02, 0.01, 5000, 110000, 296, 360),
    ),
    robot_arm: (0, (2 * np.pi,) * 4 + (1,) * 4),
    otl_circuit: ((50, 25, 0.5, 1.2, 0.25, 50), (150, 70, 3, 2.5, 1.2, 300)),
    wing_weight: (
        (150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025),
        (200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08),
    ),
    product_peak: (0, 1),
}
