"""What a tensor regression returns."""

from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from .._inputs import as_array, cast, normal_reach
from .._jit import jit, precise
from .._modules import AbstractModule
from .._sharding import follows_data
from .._status import AbstractFit, Status
from ._families.continuous import AbstractNormal
from ._families.tensor_normal import TensorNormal
from ._formats.base import Rank
from ._inference import Uncertainty
from ._intervals import (
    DRAWS,
    mean_interval,
    response_interval,
    simulated_interval,
    standard_deviation,
)
from ._model import GMLM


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
        settings = self._uncertainty(), float(noise)
        return self.model.over_batch(standard_deviation, x, offset, settings)

    @follows_data(per_sample=True)
    def predict_interval(
        self, x: Any, offset: ArrayLike | None = None, *, level: float = 0.95, noise: bool = True
    ) -> tuple[Float[Array, "samples *response"], Float[Array, "samples *response"]]:
        """The low and high ends for each entry of a new response; with `noise=False`, of its mean.

        The mean's is symmetric in the predictor. A response's comes from simulation, unless it is
        Gaussian.
        """
        family, reach = self.model.family, normal_reach(level)
        if noise and family.classes_coupled > 1:
            raise ValueError("A label has no interval; use `noise=False` for its probabilities.")
        settings = self._uncertainty(), (1 - level) / 2, reach
        function, copies = (response_interval if noise else mean_interval), 1
        if noise and not isinstance(family, AbstractNormal):
            function, copies = simulated_interval, 16 * DRAWS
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
