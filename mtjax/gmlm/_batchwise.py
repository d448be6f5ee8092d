"""A fit to more data than memory holds, a batch at a time.

Starts race on a random sample that does fit. L-BFGS then goes on with the exact gradient, summed
over the batches, so the result depends neither on their order nor on a learning rate.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from .._batches import padded_samples
from .._inputs import as_count, as_nonnegative
from .._jit import jit
from .._modules import replace
from .._status import Status, announce, progress
from ._batch_source import Batch, Source, draw_sample
from ._checks import pose
from ._conditioning import centred, uncentred
from ._covariates.base import AbstractCovariates
from ._model import GMLM
from ._problem import AbstractProblem, Flat
from ._report import with_likelihood
from ._result import GMLMFit
from ._solve import Settings, solve


def _model(problem: AbstractProblem, flat: Flat, centre: AbstractCovariates | None) -> GMLM:
    return uncentred(problem.model(flat), centre)


@jit()
def _misfit(problem: AbstractProblem, flat: Flat, centre: Any) -> tuple[Array, Flat]:
    return jax.value_and_grad(lambda flat: problem.misfit(_model(problem, flat, centre)))(flat)


@jit()
def _penalty(problem: AbstractProblem, flat: Flat) -> tuple[Array, Flat]:
    return jax.value_and_grad(lambda flat: problem.penalised(problem.model(flat), 0 * flat[0]))(
        flat
    )


@jit()
def _begin(problem: AbstractProblem, model: GMLM, centre: Any) -> tuple[Flat, Flat]:
    flat = problem.flatten(uncentred(model, centre, -1))
    return flat, problem.curvatures(flat)


@jit()
def _totals(problem: AbstractProblem, model: GMLM) -> Array:
    count = problem.data.count(model.family)
    return jnp.stack([*problem.errors(model), count, problem.saturated(model)])


def fit_gmlm_batches(
    data: Any,
    rank: Any,
    *,
    family: Any = None,
    link: Any = None,
    format: str = "cp",
    intercept: bool = True,
    nonnegative: bool = False,
    ridge: Any = None,
    smoothness: Any = None,
    max_steps: int = 200,
    tol: float = 1e-8,
) -> GMLMFit:
    """`fit_gmlm` on data beyond memory. It is eager, and a step is about one pass over the data.

    Args:
        data: `(x, y)` as memory-mapped arrays; or batches, from an iterable, an iterator or a
            function that returns one. A dict in place of `(x, y)` can add "weights", "offset"
            and "mask". An iterator's batches are kept in a temporary folder until the fit ends.
        rank: Of B. The other arguments are those of `fit_gmlm`, too.
        nonnegative: Fit `fit_ptotr`'s model. Otherwise the default `family` is Gaussian.

    >>> rng = np.random.default_rng(0)
    >>> batches = ((x, x @ [1, 2] + rng.normal(size=500)) for x in rng.normal(size=(20, 500, 2)))
    >>> mtjax.fit_gmlm_batches(batches, rank=1).model.coefficients.full().round(1).tolist()
    [1.0, 2.0]
    """
    max_steps, tol = as_count("max_steps", max_steps), float(as_nonnegative("tol", tol))
    if nonnegative and (family not in (None, "poisson") or link not in (None, "identity")):
        raise ValueError("`nonnegative` fits Poisson counts with the identity link, and no other.")
    family, link = ("poisson", "identity") if nonnegative else (family or "gaussian", link)
    options = {"format": format, "intercept": intercept, "ridge": ridge, "smoothness": smoothness}

    def posed(batch: Batch, family: Any) -> AbstractProblem:
        batch = dict(batch)
        return pose(
            batch.pop("x"), batch.pop("y"), rank, family, link, nonnegative, options | batch
        )

    with tempfile.TemporaryDirectory() as folder:
        source = Source(data, Path(folder))
        sample = draw_sample(source)
        problem, share = posed(sample, family), len(sample["y"]) / source.samples
        scaled = replace(problem, penalty=jax.tree.map(lambda s: s * share, problem.penalty))
        first = solve(scaled, Settings())
        if share == 1:
            announce(first.status)
            return source.named(first)

        def problems() -> Iterator[AbstractProblem]:
            for batch in source:
                ones = np.ones((len(batch["y"]), *[1] * (batch["y"].ndim - 1)), first.model.dtype)
                rest = {name: array for name, array in batch.items() if name != "weights"}
                *arrays, weights = padded_samples(batch.get("weights", ones), *rest.values())
                if np.any(weights * batch.get("mask", ones).any()):
                    yield posed(
                        dict(zip(rest, arrays, strict=True), weights=weights, is_batch=True),
                        first.model.family,
                    )

        fit = _descend(problem, scaled, problems, first, share, max_steps, tol)
    announce(fit.status)
    return source.named(fit)


def _descend(
    problem: AbstractProblem,
    scaled: AbstractProblem,
    problems: Callable[[], Iterator[AbstractProblem]],
    first: GMLMFit,
    share: float,
    max_steps: int,
    tol: float,
) -> GMLMFit:
    model, dtype = first.model, first.model.dtype
    scaled, centre = centred(scaled)
    start, curvatures = (np.asarray(array, float) for array in _begin(scaled, model, centre))
    # In these units the objective is about 1, and so is its curvature.
    size = abs(float(first.objective)) / share or 1.0
    units = np.sqrt(size * share / 2 / np.where(curvatures > 0, curvatures, curvatures.mean()))
    history: list[float] = []

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        flat = (start + units * point).astype(dtype)
        value, slope = (np.asarray(part, float) for part in _penalty(problem, flat))  # pyright: ignore[reportArgumentType]
        for part in problems():
            more = jax.device_get(_misfit(part, flat, centre))  # pyright: ignore[reportArgumentType]
            value, slope = value + more[0], slope + more[1]
        bar.update()
        history.append(min(float(value), *history[-1:], np.inf))
        if not np.isfinite(value):
            return 1e9, 0 * point
        return float(value) / size, slope * units / size

    stop = {"maxfun": max_steps, "ftol": max(tol, 4 * np.finfo(dtype).eps), "gtol": 0, "maxcor": 30}
    with progress("fitting", "passes") as bar:
        result = scipy.optimize.minimize(
            objective, 0 * start, jac=True, method="L-BFGS-B", options=stop
        )
    model = _model(problem, jnp.asarray(start + units * result.x, dtype), centre)
    model = replace(model, family=model.family.for_prediction())

    def totals(model: GMLM) -> np.ndarray:
        parts = [np.asarray(_totals(part, model), float) for part in problems()]
        return np.sum(parts, axis=0).astype(dtype)

    deviance, pearson, count, _ = totals(model)
    fit = with_likelihood(
        replace(first, model=model), problem, deviance, pearson, count, lambda m: totals(m)[3]
    )
    status = (Status.success, Status.out_of_steps, Status.stalled)[result.status]
    if first.status == Status.separation and deviance < 1e-6 * count:
        status = Status.separation
    values = jnp.asarray(np.array(history) + float(fit.objective) - history[-1], dtype)
    return replace(fit, status=status, history=values, steps=jnp.asarray(len(history) - 1))
