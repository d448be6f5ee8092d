"""The forms that a fitted function takes."""

import abc
import math
from collections.abc import Sequence
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .._batches import in_batches
from .._inputs import Names, filled
from .._jit import is_concrete, is_eager, jit
from .._modules import AbstractModule, replace
from .._sharding import follows_data
from .._trainable import FROZEN
from ._bases.base import Points
from ._equation import equations, expand
from ._format import MTensor, as_index
from ._gram import Cores, gram_matvec
from ._product_basis import ProductBasis
from ._tails import with_linear_tails

# `padded` fills up to multiples of these.
_ROWS, _FACTORS = 32, 4


class AbstractMTensorModel(AbstractModule):
    """f(x) = <phi(x), C>, where phi(x) is the outer product of the inputs' bases.

    `intercept` is C[0, ..., 0], with the shape of one response. `names` are the columns of the
    data frame that was fitted, if it was one. Along the inputs for which `linear_tails` is 1, the
    function goes on linearly outside `basis.box`.
    """

    basis: ProductBasis
    names: Names = eqx.field(static=True)
    intercept: Float[Array, "*outputs"]
    linear_tails: Float[Array, " inputs"] | None = eqx.field(
        metadata=FROZEN, default=None, kw_only=True
    )

    @abc.abstractmethod
    def products(self) -> list[tuple[ProductBasis, Cores, Array]]:
        """The function, up to a constant, as sums of products of one factor for each input.

        Each sum has a basis, each factor's coefficients in it, and the products' amounts.
        """

    @abc.abstractmethod
    def _sum_at(self, x: Points) -> Float[Array, "samples *outputs"]:
        """<phi(x), C> less the intercept."""

    def _variation(self, x: Points) -> Float[Array, "samples *outputs"]:
        """The prediction less the intercept."""
        if self.linear_tails is None:
            return self._sum_at(x)
        return with_linear_tails(self._sum_at, x, self.basis.box, self.linear_tails > 0)

    def _without_idle_tails(self) -> Self:
        """The same function, in a smaller program if it is known to have no linear tails."""
        idle = is_concrete(self.linear_tails) and not np.any(np.asarray(self.linear_tails))
        return replace(self, linear_tails=None) if idle else self

    @abc.abstractmethod
    def _coefficient(self, index: Int[Array, " inputs"]) -> Float[Array, "*outputs"]:
        """An entry of C other than the first."""

    @abc.abstractmethod
    def padded(self) -> Self:
        """The same function with more rows or terms, so that similar fits share a compilation."""

    @property
    def _width(self) -> int:
        """The working memory of one sample, in numbers."""
        return self.basis.scale.size + self.intercept.size

    def _shown(self) -> dict[str, Any]:
        # Partitioned or mapped over, a model may lack its arrays.
        leaves = jax.tree.leaves_with_path(self, lambda leaf: leaf is None)
        arrays = (leaf for path, leaf in leaves if path[-1].name != "linear_tails")
        if not all(hasattr(array, "shape") for array in arrays):
            return super()._shown()
        return self._sizes()

    def _sizes(self) -> dict[str, Any]:
        bases = tuple(group.basis for group in self.basis.groups)
        return {
            "inputs": self.basis.centre.shape[-1],
            "outputs": self.intercept.shape,
            "basis": bases[0] if len(bases) == 1 else bases,
        }

    @follows_data()
    def __call__(self, x: ArrayLike) -> Float[Array, "*outputs"]:
        """Predict one sample."""
        point = self.basis.points(x, self.names, sample=True)
        return _predict_one(self._without_idle_tails(), point)

    @follows_data(per_sample=True)
    def predict(self, x: ArrayLike) -> Float[Array, "samples *outputs"]:
        """Predict a batch, in bounded memory."""
        model = (self.padded() if is_eager() else self)._without_idle_tails()
        return in_batches(_predict, model, self.basis.points(x, self.names), model._width)

    def coefficient(self, index: Sequence[int] | Array) -> Float[Array, "*outputs"]:
        """One entry of C, without forming C.

        `index[i]` picks a function of input i, 0 being the constant. The coefficient multiplies
        the product of those functions, each with its scale.
        """
        index = as_index(index, self.basis.sizes)
        return jnp.where(jnp.any(index > 0), self._coefficient(index), self.intercept)


def _can_pad(*arrays: Array) -> bool:
    """Whether a copy on the host is possible, and quick."""
    return sum(array.size for array in arrays) <= 2**18 and is_concrete(arrays)


def _predict(model: AbstractMTensorModel, x: Points) -> Array:
    return model._variation(x) + model.intercept


@jit()
def _predict_one(model: AbstractMTensorModel, x: Float[Array, " inputs"]) -> Array:
    return _predict(model, x[None])[0]


@final
class KernelModel(AbstractMTensorModel):
    """A function held as weights `z` on rows of an m-tensor: C = Phi^T z.

    A prediction costs O(rows * inputs * functions).

    >>> x = np.random.default_rng(0).uniform(size=(30, 8))
    >>> model = mtjax.fit_mtensor(x, x.sum(axis=1)).model
    >>> model.mtensor.shape
    (30, 5, 5, 5, 5, 5, 5, 5, 5)
    """

    rows: Cores = eqx.field(metadata=FROZEN)
    z: Float[Array, "rows *outputs"] = eqx.field(metadata=FROZEN)

    def _sizes(self) -> dict[str, Any]:
        return super()._sizes() | {"rows": self.rows.shape[-1]}

    @property
    def mtensor(self) -> MTensor:
        """The rows that the model keeps."""
        return MTensor.with_constant(self.rows, self.basis.sizes)

    def products(self) -> list[tuple[ProductBasis, Cores, Array]]:
        return [(self.basis, self.mtensor.stacked, self.z)]

    def padded(self) -> "KernelModel":
        if len(self.z) % _ROWS == 0 or not _can_pad(self.rows, self.z):
            return self
        rows, z = (filled(np.asarray(self.rows), _ROWS, axis=-1), filled(np.asarray(self.z), _ROWS))
        return replace(self, rows=rows, z=z)

    def _sum_at(self, x: Points) -> Array:
        return gram_matvec(self.basis(x), self.rows, self.z, excess=True)

    def _coefficient(self, index: Array) -> Array:
        return jnp.tensordot(self.mtensor.fibre(index), self.z, 1, precision="highest")


def all_terms(sizes: tuple[int, ...]) -> Int[np.ndarray, "terms inputs"]:
    """Every product of functions but the constant one, as `TermModel.terms` lists them."""
    functions = np.stack(np.unravel_index(np.arange(1, math.prod(sizes)), sizes), axis=1)
    return _positions(functions, max(sizes) - 1).astype(np.int32)


def _positions(index: Any, functions: int) -> Any:
    return (index > 0) * (index + functions * np.arange(index.shape[-1]))


def term_values(cores: Cores, terms: Int[ArrayLike, "terms factors"]) -> Array:
    """The fibres of the terms, as (terms, samples)."""
    inputs, functions, samples = cores.shape
    table = jnp.pad(cores.reshape(inputs * functions, samples), [(1, 0), (0, 0)], constant_values=1)
    return jnp.asarray(math.prod(table[factor] for factor in jnp.asarray(terms).T))


@final
class TermModel(AbstractMTensorModel):
    """A function held as a list of terms, each a product of functions, with coefficients.

    A row of `terms` lists its factors. Function j of input i is `i * functions + j`, where
    `functions` is the most non-constant functions that an input has; 0 is a factor of one.

    >>> x = np.random.default_rng(0).uniform(size=(30, 2))
    >>> basis = mtjax.Monomial(2, domain=(-1, 1), scale=1.0)
    >>> model = mtjax.fit_mtensor(x, 3 * x[:, 0] * x[:, 1] ** 2, basis=basis).model
    >>> round(float(model.coefficient([1, 2])), 8)
    3.0
    """

    terms: Int[Array, "terms factors"]
    coefficients: Float[Array, "terms *outputs"]

    @property
    def _width(self) -> int:
        return super()._width + len(self.terms)

    def products(self) -> list[tuple[ProductBasis, Cores, Array]]:
        (inputs, functions), terms = self.basis.scale.shape, np.asarray(self.terms)
        index = np.zeros((inputs, len(terms)), int)
        rows, places = np.nonzero(terms)
        which, function = np.divmod(terms[rows, places] - 1, functions)
        index[which, rows] = function + 1
        factors: Any = index[:, None] == np.arange(functions + 1)[:, None]
        return [(self.basis, factors, self.coefficients)]

    def padded(self) -> "TermModel":
        if not _can_pad(self.terms, self.coefficients):
            return self
        terms, coefficients = np.asarray(self.terms), filled(np.asarray(self.coefficients), _ROWS)
        terms = filled(filled(terms, _ROWS), _FACTORS, axis=1)
        return replace(self, terms=terms, coefficients=coefficients)

    def _sum_at(self, x: Points) -> Array:
        return jnp.tensordot(term_values(self.basis(x), self.terms), self.coefficients, (0, 0))

    def _sizes(self) -> dict[str, Any]:
        return super()._sizes() | {"terms": self.terms.shape[-2]}

    def expand(self, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """The terms in the inputs' own units, with their coefficients; "1" is the constant.

        Polynomials are multiplied out into powers of the inputs. The default `names` are a data
        frame's columns, or else x0, x1, ...
        """
        quoted = [text if text.isidentifier() else repr(text) for text in self.labels(names)]
        coefficients = np.concatenate([np.asarray(self.intercept)[None], self.coefficients])
        return expand(self.basis, np.asarray(self.terms), coefficients, quoted)

    def labels(self, names: Sequence[str] | None = None) -> list[str]:
        """The inputs' names as text."""
        inputs = len(self.basis.centre)
        labels = self.names or range(inputs) if names is None else names
        if len(labels) != inputs:
            raise ValueError(f"`names` has {len(labels)} entries, for {inputs} inputs.")
        return [f"x{label}" if isinstance(label, int) else str(label) for label in labels]

    def equation(self, names: Sequence[str] | None = None, digits: int | None = None) -> str:
        """`expand` as text, with a line for each output. Printing the model gives this."""
        digits = digits or (10 if self.intercept.dtype == np.float64 else 5)
        return equations(self.expand(names), self.intercept.shape, digits)

    @property
    def is_readable(self) -> bool:
        """Whether printing the model gives its equation."""
        return is_concrete(self) and len(self.terms) <= 5000

    def __str__(self) -> str:
        return self.equation() if self.is_readable else repr(self)

    def _coefficient(self, index: Array) -> Array:
        wanted = jnp.append(_positions(index, self.basis.scale.shape[1]), 0)
        same_order = (self.terms > 0).sum(axis=1) == (index > 0).sum()
        match = same_order & jnp.isin(self.terms, wanted).all(axis=1)
        return jnp.tensordot(match, self.coefficients, 1, precision="highest")


@final
class SumModel(AbstractMTensorModel):
    """A `TermModel` plus a `KernelModel`. Their constants are gathered in its own `intercept`."""

    terms: TermModel
    kernel: KernelModel

    def __init__(self, terms: TermModel, kernel: KernelModel):
        self.basis, self.names = terms.basis, terms.names
        self.linear_tails = None
        self.intercept = terms.intercept + kernel.intercept
        zero = jnp.zeros_like(self.intercept)
        self.terms, self.kernel = replace(terms, intercept=zero), replace(kernel, intercept=zero)

    @property
    def _width(self) -> int:
        return self.terms._width + self.kernel._width

    def products(self) -> list[tuple[ProductBasis, Cores, Array]]:
        return self.terms.products() + self.kernel.products()

    def padded(self) -> "SumModel":
        return replace(self, terms=self.terms.padded(), kernel=self.kernel.padded())

    def _sum_at(self, x: Points) -> Array:
        return self.terms._variation(x) + self.kernel._variation(x)

    def _coefficient(self, index: Array) -> Array:
        scales = jnp.pad(self.kernel.basis.scale, [(0, 0), (1, 0)], constant_values=1)
        size = scales[jnp.arange(len(index)), index].prod()
        return self.terms._coefficient(index) + size * self.kernel._coefficient(index)
