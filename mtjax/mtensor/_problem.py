"""What a solver is given, and how it reports."""

import math
from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._batches import split
from .._inputs import Names
from .._memory import fits_memory, require_memory
from .._modules import AbstractModule
from .._status import Status
from ._bases.base import Points, Weights
from ._gram import Cores
from ._models import AbstractMTensorModel, KernelModel, TermModel
from ._product_basis import ProductBasis
from ._result import MTensorFit

Responses = Float[Array, "samples outputs"]


class Diagnostics(NamedTuple):
    solved: Array
    rank: Array
    squared_error: Float[Array, " outputs"]
    loo_residuals: Responses | None


@final
class Problem(AbstractModule):
    """Clean data: `y` is flattened and less its `offset`, and rows of zero weight are harmless."""

    basis: ProductBasis
    x: Points
    y: Responses
    weights: Weights
    offset: Float[Array, "*outputs"]
    valid: Bool[Array, ""]
    names: Names = eqx.field(static=True)
    intercept: bool = eqx.field(static=True)
    leave_one_out: bool = eqx.field(static=True)

    @property
    def samples(self) -> int:
        return len(self.x)

    @property
    def live_samples(self) -> Array:
        return (self.weights > 0).sum()

    @property
    def mean_weight(self) -> Array:
        """The mean over the samples of positive weight."""
        return self.weights.sum() / self.live_samples.astype(self.weights.dtype)

    @property
    def features(self) -> int:
        return math.prod(self.basis.sizes)

    @property
    def few_features(self) -> bool:
        """Whether the coefficients are no more than the rows, and so are solved for directly."""
        return self.features <= self.samples

    def chunks(self, size: int) -> tuple[Points, Responses, Weights]:
        """The data in equal chunks along a new first axis, padded with rows of zero weight."""
        x, y, weights = split((self.x, self.y, self.weights), size)
        real = jnp.arange(weights.size).reshape(weights.shape) < self.samples
        return x, y, weights * real

    def fits_memory(self, numbers: int) -> bool:
        return fits_memory(numbers * self.x.dtype.itemsize)

    def require_memory(self, numbers: int, remedy: str) -> None:
        what = f"A fit of {self.samples:,} samples by this solver"
        require_memory(numbers * self.x.dtype.itemsize, what, remedy)

    def kernel_model(self, constant: Array, rows: Cores, z: Array) -> KernelModel:
        return KernelModel(self.basis, self.names, self._intercept(constant), rows, self._shaped(z))

    def term_model(self, constant: Array, terms: Array, coefficients: Array) -> TermModel:
        intercept = self._intercept(constant)
        return TermModel(self.basis, self.names, intercept, terms, self._shaped(coefficients))

    def _shaped(self, array: Array) -> Array:
        return array.reshape(array.shape[:-1] + self.offset.shape)

    def _intercept(self, constant: Array) -> Array:
        return jnp.where(self.valid, self._shaped(constant) + self.offset, jnp.nan)

    def report(
        self,
        model: AbstractMTensorModel,
        diagnostics: Diagnostics,
        alpha: Array | None,
        rows: Array | None = None,
    ) -> MTensorFit:
        total, loo = self.weights.sum(), diagnostics.loo_residuals
        finite = diagnostics.solved & jnp.isfinite(model.intercept).all()
        status = Status.where(finite, Status.success, Status.not_finite)
        return MTensorFit(
            model=model,
            status=Status.where(self.valid, status, Status.invalid_input),
            rank=diagnostics.rank.astype(jnp.int32),
            alpha=jnp.asarray(0 if alpha is None else alpha, self.x.dtype),
            rows=rows,
            mse=self._shaped(diagnostics.squared_error / total),
            loo_mse=None if loo is None else self._shaped(self.weights @ loo**2 / total),
            loo_residuals=None if loo is None else self._shaped(loo),
            samples=self.samples,
        )
