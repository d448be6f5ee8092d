"""W, or K, as a linear function of one of the format's arrays. No GLM design matrix is formed."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..._batches import chunk_size, map_chunks
from ..._linalg import crossproduct
from .._covariates.base import AbstractCovariates
from .._formats.base import AbstractFormat, Labels, bonds, einsum
from .._formats.outer import OuterProduct

Block = Float[Array, "tied own"]


class Design(NamedTuple):
    """Row n of W or K is `(values[n, t, v] @ block[t]).ravel() @ mixing`, over all t and v.

    The block is an array's entries, or one row's, with the bonds that W or K keeps on its first
    axis. Only in CP do `values` depend on t.
    """

    values: Float[Array, "rows _ free own"]
    mixing: Float[Array, "tied*free rank"] | None
    tied: int
    # The labels of the block's axes.
    labels: Labels

    @property
    def shared(self) -> bool:
        return self.values.shape[1] < self.tied

    def unmixed(self, rows: Float[Array, "... rank"]) -> Array:
        return rows if self.mixing is None else rows @ self.mixing.T

    def mixed(self, rows: Float[Array, "... tied*free"]) -> Array:
        return rows if self.mixing is None else rows @ self.mixing

    def apply(self, block: Block) -> Float[Array, "rows rank"]:
        if self.values.shape[1] == 1:
            rows = (self.values[:, 0] @ block.T).mT
        else:
            rows = (self.values * block[:, None]).sum(axis=-1)
        return self.mixed(rows.reshape(len(rows), -1))

    def adjoint(self, rows: Float[Array, "rows rank"]) -> Block:
        rows = self.unmixed(rows).reshape(len(rows), self.tied, -1)
        if self.values.shape[1] == 1:
            values = self.values.reshape(-1, self.values.shape[-1])
            return crossproduct(rows.mT.reshape(-1, self.tied), values)
        return (self.values * rows[..., None]).sum(axis=(0, 2))

    def gram(self, weights: Array | None = None) -> Float[Array, "_ free own _ free own"]:
        flat = self.values.reshape(len(self.values), -1)
        flat = flat if weights is None else flat * jnp.sqrt(weights)[:, None]
        return crossproduct(flat, flat).reshape(self.values.shape[1:] * 2)

    def normal(self, hessian: Array, weights: Array | None = None) -> Array:
        """The curvature in the flattened block, from `hessian[n]` or `weights[n] * hessian`."""
        values, (count, _, free, own), tied = self.values, self.values.shape, self.tied
        hessian = self.unmixed(self.unmixed(hessian).mT)
        hessian = hessian.reshape(*hessian.shape[:-2], tied, free, tied, free)
        if hessian.ndim == 4 and self.shared and free > 1:
            normal = jnp.einsum("vowp,tvsw->tosp", self.gram(weights)[0, :, :, 0], hessian)
        elif hessian.ndim == 4:
            normal = (self.gram(weights) * hessian[:, :, None, :, :, None]).sum(axis=(1, 4))
        elif own == 1:
            values = values[..., 0]
            normal = (values[..., None, None] * hessian * values[:, None, None]).sum(axis=(0, 2, 4))
        elif free == 1 and not self.shared:
            values, hessian = values[:, :, 0], hessian[:, :, 0, :, 0]
            normal = map_chunks(
                lambda rows: jnp.einsum("ran,rnsb->rasb", rows[0], rows[1][..., None] * values),
                (lax.optimization_barrier(values.transpose(1, 2, 0)), hessian.swapaxes(0, 1)),
                chunk_size(values.size),
            )
        elif free == 1 and own < 4 * tied**2:
            pairs = (values[:, 0, 0, :, None] * values[:, 0]).reshape(count, -1)
            normal = crossproduct(hessian.reshape(count, -1), pairs)
            normal = normal.reshape(tied, tied, own, own).swapaxes(1, 2)
        else:
            half = hessian.swapaxes(1, 2).reshape(count, -1, free) @ values[:, 0]
            normal = crossproduct(values.reshape(-1, own), half.reshape(count * free, -1))
            normal = normal.reshape(own, tied, -1).swapaxes(0, 1)
        return normal.reshape(tied * own, tied * own)


def _design(
    tensor: AbstractFormat,
    index: int,
    others: Sequence[int],
    kept: Labels,
    contracted: Callable[[Array], Array],
) -> Design:
    """`contracted` turns the product of the `others` into (rows, bonds, the `kept` mode)."""
    wiring, lengths, cut = tensor.wiring, tensor.lengths, tensor.cut
    own, reached = bonds(wiring[index]) + kept, bonds(*(wiring[other] for other in others))
    # A core joins the curvature instead, which keeps the design narrow.
    same_side = tensor.side(index in tensor.side(True))
    cores = [tensor.nodes[other] for other in same_side if other not in (index, *others)]
    ends = (
        tuple(bond for bond in bonds(*(c[1] for c in cores)) if bond not in cut) if cores else cut
    )
    tied, free = ([bond for bond in ends if (bond in own) == flag] for flag in (True, False))
    inner = [label for label in own if label not in tied]
    groups = [bond for bond in tied if bond in reached], free, inner
    opened = tuple(label for group in groups for label in group if label not in kept)

    def size(labels: Sequence[int | str]) -> int:
        return math.prod(lengths[label] for label in labels)

    values = contracted(tensor.joined(others, opened))
    mixing = None
    if cores:
        mixing = einsum(cores, (*tied, *free, *cut)).reshape(size(ends), -1)
    elif [x for x in (*tied, *free) if lengths[x] > 1] != [x for x in cut if lengths[x] > 1]:
        places = np.arange(size(cut)).reshape([lengths[bond] for bond in cut])
        places = places.transpose([cut.index(bond) for bond in (*tied, *free)])
        mixing = jnp.asarray(np.eye(size(cut))[places.ravel()], values.dtype)
    return Design(
        values.reshape(len(values), *map(size, groups)), mixing, size(tied), (*tied, *inner)
    )


def covariate_design(tensor: AbstractFormat, covariates: AbstractCovariates, index: int) -> Design:
    """Of W, with a row for each sample."""
    mode = tensor.mode(index)
    others = [k for k in tensor.side(False) if k != index and tensor.mode(k) is not None]
    if mode is None:
        return _design(tensor, index, others, (), covariates.project)
    return _design(
        tensor, index, others, (mode,), lambda columns: covariates.partial(columns, mode)
    )


def response_design(tensor: AbstractFormat, covariates: AbstractCovariates, index: int) -> Design:
    """Of K at one slice of the array's mode, with a row for each entry of the other modes.

    An outer product has no K; there it is the predictor, and each sample has its own rows.
    """
    if not isinstance(tensor, OuterProduct):
        others = [other for other in tensor.side(True) if other != index]
        return _design(tensor, index, others, (), lambda columns: columns)
    size, matrices = len(tensor.factors[index]), tensor.arrays
    matrices[index] = jnp.eye(size, dtype=matrices[0].dtype)
    values = tensor.products(covariates, matrices)
    values = values.reshape(-1, size, math.prod(m.shape[1] for m in matrices[index + 1 :]))
    return Design(values.mT.reshape(-1, 1, 1, size), None, 1, (index,))


def from_block(tensor: AbstractFormat, index: int, labels: Labels, block: Array) -> Array:
    shaped = block.reshape([tensor.lengths[label] for label in labels])
    return einsum([(shaped, labels)], tensor.wiring[index])
