"""The bases of all inputs, with their domains and scales settled."""

from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._inputs import Data, Names, apart, as_array, by_name, cast, finite, require
from .._jit import array_library, jit
from .._modules import AbstractModule, replace
from .._trainable import FROZEN
from ._bases.base import AbstractBasis, Points, Weights, extent
from ._gram import Cores


@final
class Group(AbstractModule):
    """The inputs that share one kind of basis, whose arrays have a first axis over them."""

    basis: AbstractBasis
    inputs: tuple[int, ...] = eqx.field(static=True)


def group_inputs(basis: Any, inputs: int) -> tuple[Group, ...]:
    """Check a user's `basis`, one for all inputs or one for each, and group it for `vmap`."""
    if isinstance(basis, AbstractBasis):
        return (Group(_per_input(basis, inputs), tuple(range(inputs))),)
    if not isinstance(basis, Sequence) or not all(isinstance(b, AbstractBasis) for b in basis):
        raise TypeError(
            f"`basis` must be a basis such as `mtjax.Legendre(4)`, or a list; got {basis!r}."
        )
    if len(basis) != inputs:
        raise ValueError(f"`basis` has {len(basis)} entries, but `x` has {inputs} inputs.")
    kinds: dict[Any, list[int]] = {}
    for index, one in enumerate(basis):
        kinds.setdefault(jax.tree.structure(one), []).append(index)

    def join(*arrays: Data) -> Data:
        return array_library(arrays).concatenate(arrays)

    return tuple(
        Group(jax.tree.map(join, *(_per_input(basis[i], 1) for i in members)), tuple(members))
        for members in kinds.values()
    )


def _per_input(basis: AbstractBasis, inputs: int) -> AbstractBasis:
    def spread(name: str, array: Data, shape: tuple[int, ...]) -> Data:
        try:
            return array_library(array).broadcast_to(array, shape)
        except (TypeError, ValueError):
            axes = "(inputs, non-constant functions)" if name == "scale" else "(inputs,)"
            raise ValueError(
                f"`{name}` has shape {array.shape}, which does not broadcast to {axes} = {shape}."
            ) from None

    domain, scale = basis.domain, basis.scale
    if domain is None and scale is None:
        return basis
    if domain is not None:
        domain = tuple(spread("domain", end, (inputs,)) for end in domain)
    if scale is not None:
        if scale.shape == (inputs,) and inputs == basis.size - 1 > 1:
            raise ValueError(
                f"`scale` has {inputs} entries, which could be one for each input or one for each "
                "non-constant function. Pass `scale[:, None]` for inputs, or `scale[None]` for "
                "functions."
            )
        if scale.shape == (inputs,):
            scale = scale[:, None]
        scale = spread("scale", scale, (inputs, basis.size - 1))
    return replace(basis, domain=domain, scale=scale)


def default_level(inputs: Array) -> Array:
    """The scale of a first non-constant function.

    The squared scales of all inputs sum to 0.01 in many dimensions, where scarce data can only
    settle terms of few factors. In few dimensions, terms of many factors get more room.
    """
    return jnp.sqrt(0.01 * 10 ** (jnp.maximum(16 - inputs, 0) / 10) / inputs)


@final
class ProductBasis(AbstractModule):
    """A basis for each input, as a fit used it.

    Input i is mapped by `t = (x[i] - centre[i]) * slope[i]`, and its non-constant functions are
    multiplied by `scale[i]`. An input that did not vary has scale zero. `box` is the low and
    high end of each input: its given domain if that holds the data, or else the data's range.
    """

    groups: tuple[Group, ...] = eqx.field(static=True)
    centre: Float[Array, " inputs"] = eqx.field(metadata=FROZEN)
    slope: Float[Array, " inputs"] = eqx.field(metadata=FROZEN)
    scale: Float[Array, "inputs functions"] = eqx.field(metadata=FROZEN)
    box: Float[Array, "2 inputs"] = eqx.field(metadata=FROZEN)

    @classmethod
    def from_data(cls, groups: tuple[Group, ...], x: Points, weights: Weights) -> "ProductBasis":
        """Fill in the defaults from the samples of positive weight."""
        span = jnp.stack(extent(x, weights))
        varies = apart(*span)
        level = default_level(jnp.maximum(varies.sum(), 1).astype(x.dtype))
        parts = []
        for group in groups:
            basis, points = group.basis, _members(group, x)
            used = _members(group, varies) | (basis.domain is not None and basis.scale is not None)
            domain = basis.domain or basis.default_domain(points, weights)
            low, high = (jnp.asarray(end, x.dtype) for end in domain)
            centre = low / 2 + high / 2
            slope = 2 / jnp.where(apart(low, high), high - low, jnp.inf)
            scale = basis.scale
            if scale is None:
                scale = level * basis.default_profile((points - centre) * slope, weights)
            box = _members(group, span)
            holds = (low <= box[0]) & (box[1] <= high) & (basis.domain is not None)
            box = jnp.where(holds, jnp.stack([low, high]), box).T
            parts.append((centre, slope, used[:, None] * jnp.asarray(scale, x.dtype), box))
        kinds = tuple(Group(replace(g.basis, domain=None, scale=None), g.inputs) for g in groups)
        centre, slope, scale, box = (_merge(groups, arrays) for arrays in zip(*parts, strict=True))
        return cls(kinds, centre, slope, scale, box.T)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of functions of each input, the constant included."""
        sizes = np.empty(len(self.centre), int)
        for group in self.groups:
            sizes[list(group.inputs)] = group.basis.size
        return tuple(sizes.tolist())

    @property
    def degrees(self) -> np.ndarray:
        """`AbstractBasis.degrees` of each input, filled up with zeros to the shape of `scale`."""
        degrees = np.zeros(self.scale.shape, int)
        for group in self.groups:
            degrees[list(group.inputs), : group.basis.size - 1] = group.basis.degrees
        return degrees

    @property
    def bounded(self) -> np.ndarray:
        """`AbstractBasis.bounded` of each input."""
        bounded = [index for group in self.groups if group.basis.bounded for index in group.inputs]
        return np.isin(np.arange(len(self.centre)), bounded)

    def written(self, index: int, name: str = "") -> tuple[list[str], np.ndarray]:
        """`AbstractBasis.written` of one input."""
        basis = next(group.basis for group in self.groups if index in group.inputs)
        return basis.written(name, np.asarray(self.centre)[index], np.asarray(self.slope)[index])

    def points(self, x: Any, names: Names, *, sample: bool = False) -> Array:
        """A batch, or one sample, checked and in the basis's dtype."""
        x = as_array("x", by_name(x, names, sample=sample))
        inputs, axes = len(self.centre), 1 if sample else 2
        require("x", x, finite(x), "a prediction needs finite inputs")
        if inputs == 1 and x.ndim == axes - 1:
            x = x[..., None]
        if x.ndim != axes or x.shape[-1] != inputs:
            raise ValueError(
                f"`x` has shape {x.shape}. Call `model(x)` on one sample, of shape ({inputs},), "
                f"and `model.predict(x)` on a batch, of shape (samples, {inputs})."
            )
        return cast("x", x, self.centre.dtype)

    def unscaled(self, x: Points) -> Cores:
        # Transposed once here, rather than once for each function.
        t = lax.optimization_barrier(((x - self.centre) * self.slope).T)
        values = [
            jax.vmap(jax.vmap(group.basis.functions, out_axes=1))(_members(group, t, axis=0))
            for group in self.groups
        ]
        return _merge(self.groups, values)

    def __call__(self, x: Points) -> Cores:
        """The cores at the points, without their constant functions."""
        return self.unscaled(x) * self.scale[:, :, None]


def _members(group: Group, array: Array, axis: int = -1) -> Array:
    everything = len(group.inputs) == array.shape[axis]
    return array if everything else jnp.take(array, np.array(group.inputs), axis)


def _merge(groups: tuple[Group, ...], arrays: Sequence[Array]) -> Array:
    """Put the groups' arrays in the order of the inputs, padding them to one shape."""
    if len(groups) == 1:
        return arrays[0]
    shape = np.max([array.shape for array in arrays], axis=0)
    padded = [jnp.pad(a, [(0, 0)] + [(0, n) for n in (shape - a.shape)[1:]]) for a in arrays]
    return jnp.concatenate(padded)[np.argsort(np.concatenate([g.inputs for g in groups]))]


@jit()
def evaluate_basis(basis: ProductBasis, x: Points) -> Cores:
    """The cores of a model's basis at some points, without their constant functions.

    >>> x = np.random.default_rng(0).uniform(size=(30, 8))
    >>> model = mtjax.fit_mtensor(x, x.sum(axis=1)).model
    >>> mtjax.kernels.evaluate_basis(model.basis, x[:7]).shape
    (8, 4, 7)
    """
    return basis(x)
