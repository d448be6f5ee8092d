"""The authors' package, called on arrays with samples on the first axis."""

import gtotr
import numpy as np
import pyttb

LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}


def tensor(array):
    array = array[:, None] if array.ndim == 1 else array
    return pyttb.tensor(np.asfortranarray(np.moveaxis(array, 0, -1), float))


def model(x, y, family):
    if family == "ptotr":
        return gtotr.ptotr_cp(responses=tensor(y), covariates=tensor(x))
    return gtotr.gtotr_cp(
        responses=tensor(y), covariates=tensor(x), family=family, link=LINKS[family]
    )


def predict(result, x):
    mean = result.predict(tensor(x))
    return np.moveaxis(np.asarray(mean.double() if hasattr(mean, "double") else mean), -1, 0)
