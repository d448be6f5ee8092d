"""Which arrays of a model an optimiser may move."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree

# The metadata of a module's field that `trainable` leaves out.
FROZEN = {"mtjax_frozen": True}


def trainable(tree: PyTree) -> PyTree[bool]:
    """The filter for `eqx.partition` that selects what is safe to train directly.

    It selects every floating-point array of `tree`, except in mtjax's models: domains, a fitted
    basis, and the rows and weights of a kernel model, which is trained through its fit instead.

    >>> x = np.random.default_rng(0).uniform(size=(30, 8))
    >>> model = mtjax.fit_mtensor(x, x.sum(axis=1)).model
    >>> parameters, fixed = eqx.partition(model, mtjax.trainable(model))
    >>> parameters.z is None
    True
    """

    def select(node: Any) -> PyTree[bool]:
        if not isinstance(node, eqx.Module):
            return eqx.is_inexact_array(node)
        fixed = {f.name for f in dataclasses.fields(node) if FROZEN.items() <= f.metadata.items()}  # pyright: ignore[reportArgumentType]

        def field(path: tuple[Any, ...], value: Any) -> PyTree[bool]:
            if getattr(path[0], "name", None) in fixed:
                return jax.tree.map(lambda _: False, value)
            return trainable(value)

        return jax.tree.map_with_path(field, node, is_leaf=lambda child: child is not node)

    return jax.tree.map(select, tree, is_leaf=lambda node: isinstance(node, eqx.Module))
