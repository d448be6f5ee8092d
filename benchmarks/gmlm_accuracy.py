"""Tensor regression: agreement with statsmodels and R, and held-out deviance on real data."""

import contextlib
import signal
import warnings

import _gtotr
import jax
import numpy as np
import statsmodels.api as sm
from _harness import row, start, table
from _planted import fit
from scipy.special import xlogy
from statsmodels.tools.sm_exceptions import ModelWarning

import mtjax

F, L = sm.families, sm.families.links
LINKS = {"log": L.Log, "identity": L.Identity, "inverse": L.InversePower, "sqrt": L.Sqrt}
LINKS |= {"logit": L.Logit, "probit": L.Probit, "cloglog": L.CLogLog}
GLMS = [
    ("longley", "gaussian", F.Gaussian, "identity log inverse sqrt"),
    ("star98", "binomial", F.Binomial, "logit probit cloglog log identity"),
    ("randhie", "poisson", F.Poisson, "log identity sqrt"),
    ("scotland", "gamma", F.Gamma, "log identity inverse"),
    ("scotland", "inverse_gaussian", F.InverseGaussian, "log identity inverse"),
    ("randhie", "negative_binomial", F.NegativeBinomial, "log identity sqrt"),
]
# data set, family, rank, ridge (None to cross-validate it), how many of the five folds to run
REAL = [
    ("covid_serology", "binomial", 1, 0, 5),
    ("covid_serology", "binomial", 1, None, 5),
    ("il2_response", "gaussian", 3, 0, 5),
    ("oslo_bike_stations", "ptotr", 3, 0, 5),
    ("oslo_bike_stations", "ptotr", 3, None, 5),
    ("oslo_bike_calendar", "ptotr", 3, 0, 1),
]


def disagreement(name, family, peer, link):
    """The greatest relative difference in a coefficient, the deviance or the log-likelihood."""
    data = getattr(sm.datasets, name).load()
    x, y = np.asarray(data.exog), np.asarray(data.endog)
    if family == "binomial":
        x = x[:, 2:6]  # columns on which statsmodels converges under every link
    theirs = sm.GLM(y, sm.add_constant(x), peer(LINKS[link](), check_link=False))
    theirs = theirs.fit(atol=0, rtol=1e-9, maxiter=1000, tol_criterion="params")
    assert theirs.converged
    if family == "binomial":
        family, y = mtjax.Binomial(y.sum(axis=1)), y[:, 0]
    family = mtjax.NegativeBinomial(1.0) if family == "negative_binomial" else family
    ours = mtjax.fit_gmlm(x, y, 1, family=family, link=link)
    model = ours.model
    values = np.r_[model.intercept, model.coefficients.full(), ours.deviance, ours.log_likelihood]
    return abs(values / np.r_[theirs.params, theirs.deviance, theirs.llf] - 1).max()


def deviance(family, y, mean):
    if family == "gaussian":
        return ((y - mean) ** 2)[~np.isnan(y)].sum()
    if family == "binomial":
        return -2 * (xlogy(y, mean) + xlogy(1 - y, 1 - mean)).sum()
    return 2 * (xlogy(y, y) - xlogy(y, mean) - y + mean).sum()


def time_limit(*_):
    raise TimeoutError


def gtotr_mean(family, x, y, rank, new):
    """gtotr takes no missing responses, so it gets the complete samples, and a minute."""
    complete = ~np.isnan(y).reshape(len(y), -1).any(axis=1)
    signal.signal(signal.SIGALRM, time_limit)
    signal.alarm(60)
    try:
        return _gtotr.predict(_gtotr.model(x[complete], y[complete], family).fit(rank=rank), new)
    finally:
        signal.alarm(0)


def validated(family, x, y, rank):
    """The fit whose ridge does best in five-fold cross-validation within these samples."""

    def error(ridge):
        folds = (np.arange(len(x)) % 5 == fold for fold in range(5))
        fits = ((fit(family, x, y, rank, ridge=ridge, mask=~fold), fold) for fold in folds)
        return sum(one.model.deviance(x, y, mask=fold) for one, fold in fits)

    return fit(family, x, y, rank, ridge=min([1, 10, 100, 1000, 10_000], key=error))


def held_out(file, family, rank, ridge, folds):
    """Summed over folds, each of every fifth sample."""
    x, y = (np.load(file)[name].astype(float) for name in "xy")
    if file.stem == "oslo_bike_stations":
        used = x.any(axis=(1, 2))  # a count without covariates is impossible in PToTR
        x, y = x[used], y[used]
    totals = np.zeros(3)
    for test in np.arange(len(x)) % 5 == np.arange(folds)[:, None]:
        ours = (validated if ridge is None else fit)(
            family, x[~test], np.ma.masked_invalid(y[~test]), rank
        )
        means = [ours.model.predict(x[test]), np.nanmean(y[~test], axis=0), np.nan * y[test]]
        if not np.isnan(totals[2]):
            with contextlib.suppress(TimeoutError):
                means[2] = gtotr_mean(family, x[~test], y[~test], rank, x[test])
        # Where the training counts are all zero, no model without a prior gives a finite deviance.
        scored = y[~test].any(axis=0) | (family in ("gaussian", "binomial"))
        for column, mean in enumerate(means):
            mean = np.broadcast_to(np.reshape(mean, (-1, *y.shape[1:])), y[test].shape)
            totals[column] += deviance(family, y[test][:, scored], mean[:, scored])
    return ["over a minute" if np.isnan(total) else f"{total:.6g}" for total in totals]


if __name__ == "__main__":
    folder = start(__doc__)
    warnings.simplefilter("ignore", ModelWarning)
    table("data set", "family", "links", "greatest relative difference from statsmodels")
    for name, family, peer, links in GLMS:
        worst = max(disagreement(name, family, peer, link) for link in links.split())
        row(name, family, ", ".join(links.split()), f"{worst:.0e}")
    if folder:
        table("Lock's data, ridge", "R's best objective", "keys of 50 that reach it")
        lock = np.load(folder / "lock_simdata.npz")
        for ridge in (0, 1):
            best, options = lock[f"objective_lam{ridge}"], dict(ridge=ridge, intercept=False)
            keys = jax.random.split(jax.random.key(0), 50)
            fits = (mtjax.fit_totr(lock["x"], lock["y"], 2, key=key, **options) for key in keys)
            row(ridge, f"{best:.6f}", sum(int(f.objective < best * (1 + 1e-7)) for f in fits))
        columns = "ridge", "folds", "mtjax", "intercept alone", "gtotr"
        table("held-out deviance", "model", "rank", *columns)
        for name, family, rank, ridge, folds in REAL:
            scores = held_out(folder / f"{name}.npz", family, rank, ridge, folds)
            row(name, family, rank, "validated" if ridge is None else 0, folds, *scores)
