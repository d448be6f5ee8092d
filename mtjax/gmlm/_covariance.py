"""Structures for the covariance along one mode of a response. Every matrix has determinant 1."""

import abc
import math
from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular, toeplitz
from jaxtyping import Array, Float

from .._inputs import as_count
from .._linalg import epsilon

Matrix = Float[Array, "size size"]
Parameters = Float[Array, " parameters"]


def _inverse_root(matrix: Matrix) -> Matrix:
    """The lower triangular L of determinant 1 for which L @ matrix @ L.T is a multiple of I."""
    factor = jnp.linalg.cholesky(matrix)
    scale = jnp.exp(jnp.log(jnp.diag(factor)).mean())
    return solve_triangular(factor, scale * jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)


def along_modes(matrices: Sequence[Array | None], values: Array, first: int = 1) -> Array:
    """Multiply the axes from `first` on by the matrices; None stands for the identity."""
    for axis, matrix in enumerate(matrices, first):
        if matrix is not None:
            values = jnp.moveaxis(jnp.tensordot(values, matrix, (axis, 1)), -1, axis)
    return values


def precisions(whiteners: Sequence[Array | None]) -> list[Array | None]:
    return [None if root is None else root.T @ root for root in whiteners]


class AbstractStructure(eqx.Module):
    """Matrices with unconstrained parameters, which at zero give the identity."""

    @abc.abstractmethod
    def count(self, size: int) -> int:
        """The number of parameters."""

    @abc.abstractmethod
    def whitener(self, parameters: Parameters, size: int) -> Matrix:
        """The inverse of the covariance's Cholesky factor."""

    @abc.abstractmethod
    def improved(self, parameters: Parameters, scatter: Matrix) -> Parameters:
        """Parameters with no greater tr(covariance^-1 scatter)."""


@final
class Unstructured(AbstractStructure):
    """The parameters are the whitener's entries, those on its diagonal as logarithms."""

    def count(self, size: int) -> int:
        return size * (size + 1) // 2 - 1

    def whitener(self, parameters: Parameters, size: int) -> Matrix:
        logs = jnp.append(parameters[: size - 1], -parameters[: size - 1].sum())
        return jnp.diag(jnp.exp(logs)).at[np.tril_indices(size, -1)].set(parameters[size - 1 :])

    def improved(self, parameters: Parameters, scatter: Matrix) -> Parameters:
        size, diagonal, eps = len(scatter), jnp.diag(scatter), epsilon(scatter)
        root = _inverse_root(scatter + jnp.diag(size * eps * (diagonal + eps * diagonal.max())))
        new = jnp.append(jnp.log(jnp.diag(root))[:-1], root[np.tril_indices(size, -1)])
        return jnp.where(jnp.isfinite(new).all(), new, parameters)


class _AbstractCorrelation(AbstractStructure):
    @abc.abstractmethod
    def matrix(self, parameters: Parameters, size: int) -> Matrix:
        """A multiple of the covariance."""

    def whitener(self, parameters: Parameters, size: int) -> Matrix:
        return _inverse_root(self.matrix(parameters, size))

    def improved(self, parameters: Parameters, scatter: Matrix) -> Parameters:
        """One step of Fisher scoring, or the part of it that is best."""
        size, root = len(scatter), self.whitener(parameters, len(scatter))
        slopes = root @ jnp.moveaxis(jax.jacfwd(self.matrix)(parameters, size), -1, 0) @ root.T
        slopes *= size / (root @ self.matrix(parameters, size) * root).sum()
        slopes -= (
            jnp.trace(slopes, axis1=1, axis2=2)[:, None, None]
            * np.eye(size, dtype=root.dtype)
            / size
        )
        white, slopes = root @ scatter @ root.T, slopes.reshape(len(parameters), -1)
        information = slopes @ slopes.T
        information += epsilon(root) ** 0.5 * jnp.diag(jnp.diag(information) + epsilon(root))
        step = jnp.linalg.solve(information, slopes @ white.ravel() * size / jnp.trace(white))
        step /= jnp.maximum(abs(step).max(), 1)
        tried = parameters + np.array([[0], [0.05], [0.3], [1]], root.dtype) * jnp.nan_to_num(step)
        roots = jax.vmap(lambda one: self.whitener(one, size))(tried)
        return tried[jnp.nanargmin((roots @ scatter * roots).sum(axis=(1, 2)))]


@final
class Equicorrelation(_AbstractCorrelation):
    """The parameter is the logarithm of the variance along the ones, over that across them."""

    def count(self, size: int) -> int:
        return int(size > 1)

    def matrix(self, parameters: Parameters, size: int) -> Matrix:
        return jnp.eye(size, dtype=parameters.dtype) + jnp.expm1(parameters[0]) / size


@final
class ARMA(_AbstractCorrelation):
    """The correlations of a stationary process with `p` autoregressive and `q` moving terms.

    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.normal(size=2000), rng.normal(size=(2000, 7))
    >>> fit = mtjax.fit_totr(x, noise[:, 1:] + noise[:, :-1] / 2, 1, covariance=[mtjax.ARMA(0, 1)])
    >>> np.allclose(fit.model.family.correlations[0][0, :3], [1, 0.4, 0], atol=0.02)
    True
    """

    p: int = eqx.field(static=True, converter=lambda p: as_count("p", p, 0))
    q: int = eqx.field(static=True, converter=lambda q: as_count("q", q, 0))

    def count(self, size: int) -> int:
        if 1 < size <= self.p + self.q:
            raise ValueError(f"A mode of size {size} is too short for ARMA({self.p}, {self.q}).")
        return (self.p + self.q) * (size > 1)

    def matrix(self, parameters: Parameters, size: int) -> Matrix:
        # Partial autocorrelations within (-1, 1) give just the stationary, invertible processes.
        partial = jnp.tanh(parameters) * (1 - math.sqrt(epsilon(parameters)))
        lags = _autocorrelations(partial[: self.p], size + self.q)
        moving = jnp.append(1, -_levinson(partial[self.p :])[-1])
        shifts = np.subtract.outer(np.arange(self.q + 1), np.arange(self.q + 1))
        return toeplitz(lags[abs(np.arange(size)[:, None, None] + shifts)] @ moving @ moving)


def _levinson(partial: Parameters) -> list[Array]:
    """The autoregression of each order from 0, by the Durbin-Levinson recursion."""
    orders = [partial[:0]]
    for one in partial:
        orders.append(jnp.append(orders[-1] - one * orders[-1][::-1], one))
    return orders


def _autocorrelations(partial: Parameters, count: int) -> Float[Array, " count"]:
    lags, orders = jnp.ones(1, partial.dtype), _levinson(partial)
    for coefficients in orders[1:]:
        lags = jnp.append(lags, coefficients @ lags[::-1])

    def step(recent: Array, _: None) -> tuple[Array, Array]:
        following = orders[-1] @ recent[:-1]
        return jnp.append(following, recent[:-1]), following

    return jnp.append(lags, jax.lax.scan(step, lags[::-1], length=count - len(lags))[1])


STRUCTURES = {
    "identity": lambda: ARMA(0, 0),
    "unstructured": Unstructured,
    "ar1": lambda: ARMA(1, 0),
    "equicorrelation": Equicorrelation,
}
