"""Families of real responses, each with a dispersion."""

import math
from typing import ClassVar, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ..._inputs import Data
from .._links import AbstractLink
from .base import AbstractFamily, poisson_saturated


class AbstractNormal(AbstractFamily):
    default_link: ClassVar[str] = "identity"
    has_dispersion: ClassVar[bool] = True
    deviance_cancels: ClassVar[bool] = False

    def saturated(self, y: Array, dispersion: Array) -> Array:
        return -jnp.log(2 * math.pi * dispersion) / 2

    def interior(self, mean: Array, margin: float) -> Array:
        return mean


@final
class Gaussian(AbstractNormal):
    """Normal responses; the dispersion is their variance."""

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        return (y - link.mean(eta)) ** 2

    def variance(self, mean: Array) -> Array:
        return jnp.ones_like(mean)

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        return mean + jnp.sqrt(dispersion) * jax.random.normal(key, mean.shape, mean.dtype)


class _AbstractPositive(AbstractFamily):
    has_dispersion: ClassVar[bool] = True
    deviance_cancels: ClassVar[bool] = False
    support: ClassVar[str] = "this family needs positive responses"

    def supports(self, y: Data) -> Data:
        return y > 0


@final
class Gamma(_AbstractPositive):
    """Positive responses of variance `dispersion * mean**2`."""

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        log_ratio = jnp.log(y) - link.log_mean(eta)
        return 2 * (jnp.expm1(log_ratio) - log_ratio)

    def variance(self, mean: Array) -> Array:
        return mean**2

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        return mean * dispersion * jax.random.gamma(key, 1 / dispersion, mean.shape, mean.dtype)

    def saturated(self, y: Array, dispersion: Array) -> Array:
        return poisson_saturated(1 / dispersion) - jnp.log(dispersion) - jnp.log(y)


@final
class InverseGaussian(_AbstractPositive):
    """Positive responses of variance `dispersion * mean**3`."""

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        return jnp.expm1(jnp.log(y) - link.log_mean(eta)) ** 2 / y

    def variance(self, mean: Array) -> Array:
        return mean**3

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        """By the method of Michael, Schucany and Haas (1976), in a form that does not cancel."""
        first, second = jax.random.split(key)
        half = mean * dispersion * jax.random.normal(first, mean.shape, mean.dtype) ** 2 / 2
        ratio = 1 + half + jnp.sqrt(half) * jnp.sqrt(2 + half)
        larger = jax.random.uniform(second, mean.shape, mean.dtype) < 1 / (1 + ratio)
        return jnp.where(larger, mean * ratio, mean / ratio)

    def saturated(self, y: Array, dispersion: Array) -> Array:
        return -(jnp.log(2 * math.pi * dispersion) + 3 * jnp.log(y)) / 2
