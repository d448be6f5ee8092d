"""What a tensor regression returns."""

import statistics
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from .._inputs import as_array, cast
from .._jit import jit, precise
from .._modules import AbstractModule
from .._status import AbstractFit, Status
from ._families.continuous import AbstractNormal
from ._families.tensor_normal import TensorNormal
from ._formats.base import Rank
from ._inference import Uncertainty
from ._model import GMLM, mean_of, predictor_of

# Simulated responses behind an interval that has no closed form.
_DRAWS = 2000


@final
class SelectionPath(AbstractModule):
    """The models that a fit compared, in order, and their `scores`; the least won."""

    criterion: str = eqx.field(static=True)
    ranks: tuple[Rank, ...] = eqx.field(static=True)
    ridges: Float[Array, " models"]
    scores: Float[Array, " models"]


@final
class GMLMFit(AbstractFit):
    """A fitted `model` and its diagnostics.

    - `objective` is the deviance plus the penalties, and `history` holds it before each step of the
      winning start, and after the last. Under jit, `history` is padded with NaN.
    - `log_likelihood` has all its constants. It is taken at `model.dispersion`, which is Pearson's
      estimate, or the maximum likelihood one for Gaussian errors with the identity link.
    - `degrees_of_freedom`, behind `aic` and `bic`, counts the parameters that the mean depends on,
      and those of a covariance or an estimated negative binomial `alpha`.
    - `starts` is the number of starts that were tried.
    - `path` holds the models that `rank="auto"` or `ridge="auto"` compared.

    Standard errors and intervals need a fit with `inference=True`.
    """

    model: GMLM
    status: Status
    objective: Float[Array, ""]
    deviance: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    aic: Float[Array, ""]
    bic: Float[Array, ""]
    degrees_of_freedom: Int[Array, ""]
    observations: Float[Array, ""]
    ridge: Float[Array, ""]
    history: Float[Array, " steps"]
    steps: Int[Array, ""]
    starts: Int[Array, ""]
    path: SelectionPath | None = None
    uncertainty: Uncertainty | None = None

    @property
    def rank(self) -> Rank:
        return self.model.parameters.rank

    def _uncertainty(self) -> Uncertainty:
        if self.uncertainty is None:
            raise ValueError("Fit with `inference=True` to get standard errors and intervals.")
        return self.uncertainty

    def standard_errors(self, of: ArrayLike | Callable[[GMLM], Array] | None = None) -> Array:
        """Those of B's entries; or `of` contrasts, (..., *B.shape); or of a function of the model.

        >>> data = np.random.default_rng(0).normal(size=(10_000, 3))
        >>> fit = mtjax.fit_totr(data[:, :2], data[:, 2], 1, inference=True)
        >>> fit.standard_errors().round(2).tolist(), round(float(fit.standard_errors([1, -1])), 3)
        ([0.01, 0.01], 0.014)
        """
        if callable(of):
            return precise(self._uncertainty().deviation)(of, self.model)
        shape = self.model.parameters.shape
        if of is not None:
            of = cast("of", as_array("of", of), self.model.dtype)
            if of.shape[of.ndim - len(shape) :] != shape:  # pyright: ignore
                raise ValueError(f"The contrasts' last axes must have B's shape, {shape}.")
        return _of_coefficients(self._uncertainty(), self.model, of)

    def predict_std(
        self, x: Any, offset: ArrayLike | None = None, *, noise: bool = True
    ) -> Float[Array, "samples *response"]:
        """The standard deviation of a new response; with `noise=False`, of the estimated mean."""
        return self.model.over_batch(_deviation, x, offset, (self._uncertainty(), float(noise)))

    def predict_interval(
        self, x: Any, offset: ArrayLike | None = None, *, level: float = 0.95, noise: bool = True
    ) -> tuple[Float[Array, "samples *response"], Float[Array, "samples *response"]]:
        """The low and high ends for each entry of a new response; with `noise=False`, of its mean.

        The mean's is symmetric in the predictor. A response's comes from simulation, unless it is
        Gaussian.
        """
        if not 0 < level < 1:
            raise ValueError(f"`level` must lie between 0 and 1, not {level}.")
        family, tail = self.model.family, (1 - level) / 2
        if noise and family.classes_coupled > 1:
            raise ValueError("A label has no interval; use `noise=False` for its probabilities.")
        settings = self._uncertainty(), tail, -statistics.NormalDist().inv_cdf(tail)
        function, copies = (_response_interval if noise else _mean_interval), 1
        if noise and not isinstance(family, AbstractNormal):
            function, copies = _simulated_interval, 4 * _DRAWS
        ends = jax.device_get(self.model.over_batch(function, x, offset, settings, copies))
        return jnp.asarray(ends[..., 0]), jnp.asarray(ends[..., 1])

    def _facts(self) -> tuple[str, dict[str, object]]:
        model, family = self.model, self.model.family
        facts: dict[str, object] = {
            "family": f"{type(family).__name__}, {type(model.link).__name__} link",
            "coefficients": model.description,
            "observations": f"{self.observations:.0f}",
            "degrees of freedom": self.degrees_of_freedom,
            "deviance": f"{self.deviance:.8g}",
            "objective": f"{self.objective:.8g}, at ridge {self.ridge:.4g}",
            "log-likelihood": f"{self.log_likelihood:.8g}",
            "AIC, BIC": f"{self.aic:.8g}, {self.bic:.8g}",
        }
        if family.has_dispersion:
            facts["dispersion"] = f"{model.dispersion:.4g}"
        if isinstance(family, TensorNormal):
            means = (jnp.diag(c, 1).sum() / max(len(c) - 1, 1) for c in family.correlations)
            facts["neighbours' correlation"] = ", ".join(f"{mean:.3f}" for mean in means)
        if self.path is not None:
            facts["chosen"] = f"among {len(self.path.ranks)} models, by {self.path.criterion}"
        facts["steps"] = f"{self.steps}, from the best of {self.starts} starts"
        return "Tensor regression", facts


@jit()
def _of_coefficients(uncertainty: Uncertainty, model: GMLM, contrasts: Any) -> Array:
    def function(model: GMLM) -> Array:
        full = model.coefficients.full()
        return full if contrasts is None else jnp.tensordot(contrasts, full, full.ndim)

    return uncertainty.deviation(function, model)


def _deviation(state: tuple[GMLM, Any], batch: Any) -> Array:
    model, (uncertainty, noise, *_) = state
    of_mean = uncertainty.deviation(lambda model: mean_of((model, None), batch), model)
    variance = model.family.response_variance(mean_of((model, None), batch))
    return jnp.sqrt(of_mean**2 + noise * uncertainty.dispersion * variance)


def _ends(centre: Array, reach: Array) -> Array:
    return jnp.stack([centre - reach, centre + reach])


def _predictor(model: GMLM, uncertainty: Uncertainty, batch: Any) -> tuple[Array, Array]:
    """With its standard deviation. Of coupled classes it is each one's own log-odds."""

    def function(model: GMLM) -> Array:
        eta = predictor_of((model, None), batch)
        if (classes := model.family.classes_coupled) == 1:
            return eta
        return eta - jax.nn.logsumexp(eta[..., None, :], -1, where=~jnp.eye(classes, dtype=bool))

    return function(model), uncertainty.deviation(function, model)


def _mean_interval(state: tuple[GMLM, Any], batch: Any) -> Array:
    model, (uncertainty, _, width) = state
    eta, deviation = _predictor(model, uncertainty, batch)
    ends, family = _ends(eta, width * deviation), model.family
    ends = jax.nn.sigmoid(ends) if family.classes_coupled > 1 else family.mean(ends, model.link)
    return jnp.stack([ends.min(axis=0), ends.max(axis=0)], axis=-1)


def _response_interval(state: tuple[GMLM, Any], batch: Any) -> Array:
    model, (uncertainty, _, width) = state
    reach = width * _deviation((model, (uncertainty, 1)), batch)
    return jnp.moveaxis(_ends(mean_of((model, None), batch), reach), 0, -1)


def _simulated_interval(state: tuple[GMLM, Any], batch: Any) -> Array:
    model, (uncertainty, tail, _) = state
    eta, deviation = _predictor(model, uncertainty, batch)
    # Even quantiles of the predictor leave less to chance than draws of it.
    normal = jax.scipy.special.ndtri((jnp.arange(_DRAWS, dtype=eta.dtype) + 0.5) / _DRAWS)
    means = model.family.mean(eta + deviation * normal.reshape(-1, *[1] * eta.ndim), model.link)
    draws = model.family.sample(jax.random.key(0), abs(means), uncertainty.dispersion)
    ends = jnp.quantile(draws, jnp.stack([tail, 1 - tail]), axis=0, method="nearest")
    return jnp.moveaxis(ends, 0, -1).astype(eta.dtype)
