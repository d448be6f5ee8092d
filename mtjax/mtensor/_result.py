"""What an m-tensor fit returns."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._status import Status
from ._error_bars import AbstractFitWithErrorBars, AbstractSpread
from ._models import AbstractMTensorModel, KernelModel


@final
class MTensorFit(AbstractFitWithErrorBars):
    """A fitted `model` and its diagnostics.

    - `rank`: the number of independent directions that were fitted, the constant included.
    - `alpha`: the ridge penalty, given or chosen.
    - `rows`: for a kernel model, the sample behind each of its rows; -1 marks an empty place.
    - `mse`, `rmse`: the weighted training error of each output.
    - `loo_residuals`, `loo_mse`, `loo_error` (its root): with `leave_one_out=True`, each `y`
      less its prediction from the other samples, and the weighted error of each output.

    A fit that was given no solver also has `predict_std` and `predict_interval`.
    """

    model: AbstractMTensorModel
    status: Status
    rank: Int[Array, ""]
    alpha: Float[Array, ""]
    rows: Int[Array, " rows"] | None
    mse: Float[Array, "*outputs"]
    loo_mse: Float[Array, "*outputs"] | None
    loo_residuals: Float[Array, "samples *outputs"] | None
    samples: int = eqx.field(static=True)
    spread: AbstractSpread | None = None

    @property
    def rmse(self) -> Float[Array, "*outputs"]:
        return jnp.sqrt(self.mse)

    @property
    def loo_error(self) -> Float[Array, "*outputs"]:
        if self.loo_mse is None:
            raise ValueError("Fit with `leave_one_out=True` to get the leave-one-out error.")
        return jnp.sqrt(self.loo_mse)

    def _facts(self) -> tuple[str, dict[str, object]]:
        def show(mean_square: Array) -> str:
            formatter = {"float_kind": "{:.4g}".format}
            return np.array2string(np.sqrt(mean_square), formatter=formatter, threshold=8)  # pyright: ignore[reportArgumentType]

        model = self.model
        kinds = (f"{type(g.basis).__name__} ({g.basis.size} functions)" for g in model.basis.groups)
        kernel = isinstance(model, KernelModel)
        facts: dict[str, object] = {
            "data": f"{self.samples} samples, {len(model.basis.sizes)} inputs, "
            f"responses of shape {model.intercept.shape}",
            "basis": ", ".join(kinds),
            "model": f"kernel, {len(model.z)} rows" if kernel else "a list of terms",
            "rank": self.rank,
            "ridge alpha": f"{self.alpha:.4g}",
            "training RMSE": show(self.mse),
        }
        if model.linear_tails is not None and np.any(model.linear_tails):
            facts["noise"] = "found, so the model goes on linearly outside the data"
        if self.loo_mse is not None:
            facts["leave-one-out RMSE"] = show(self.loo_mse)
        return "M-tensor regression", facts
