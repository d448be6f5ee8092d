"""How solvers see the covariates."""

import abc
import math
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Factors = Sequence[Float[Array, "_ rank"]]


def khatri_rao(factors: Sequence[Any]) -> Any:
    """The column-wise Kronecker product, with rows in C order."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None] * factor).reshape(-1, factor.shape[-1])
    return product


class AbstractCovariates(eqx.Module):
    """A batch of covariate tensors, known by their contraction with rank-one tensors."""

    @abc.abstractmethod
    def contract(self, factors: Factors) -> Float[Array, "samples rank"]:
        """<X_i | v_1r o ... o v_Qr> for each sample i and column r."""

    @abc.abstractmethod
    def partial(self, factors: Factors, mode: int) -> Float[Array, "samples rank size"]:
        """The contraction over every mode but one."""

    def adjoint(self, factors: Factors, mode: int, scores: Array) -> Float[Array, "size rank"]:
        """The transpose of `contract`, as a linear function of one factor, applied to `scores`."""

        def contract(factor: Array) -> Array:
            return self.contract([*factors[:mode], factor, *factors[mode + 1 :]])

        return jax.linear_transpose(contract, factors[mode])(scores)[0]


@final
class DenseCovariates(AbstractCovariates):
    array: Float[Array, "samples *modes"]

    def contract(self, factors: Factors) -> Array:
        columns = khatri_rao(factors)
        return self.array.reshape(len(self.array), len(columns)) @ columns

    def partial(self, factors: Factors, mode: int) -> Array:
        samples, (size, rank) = len(self.array), factors[mode].shape
        before, after = factors[:mode], factors[mode + 1 :]
        x = self.array.reshape(samples, math.prod(map(len, before)), size, -1)
        if after:
            rest = jnp.einsum("nbsa,ar->nbsr", x, khatri_rao(after))
            rest = (rest * khatri_rao(before)[:, None]).sum(axis=1) if before else rest[:, 0]
            return rest.mT
        if before:
            # Batched over samples, since one product over the middle axis would copy x.
            return jnp.broadcast_to(khatri_rao(before).T, (samples, rank, x.shape[1])) @ x[..., 0]
        return jnp.broadcast_to(x[..., 0], (samples, rank, size))
