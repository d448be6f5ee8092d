"""Formats, covariances and inference: speed, reference fits, and simulations."""

import warnings

import _planted
import jax
import numpy as np
import tensorly
from _harness import compare, row, seconds, start, table, timed
from tensorly.regression import TuckerRegressor

import mtjax

REFERENCES = {
    "cp": {"covariance": "ar1"},
    "tk": {"covariance": "ar1", "format": "tucker"},
    "cp_unstructured": {"covariance": "unstructured"},
    "cp_iid": {},
}


def draw(format, left, right, rank, samples, seed, family="gaussian", signal=1.0, even=False):
    """Covariates, and a model whose predictor has a standard deviation of `signal`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(samples, *left))
    model = mtjax.GMLM(left, right, rank, format=format, family=family, key=None)
    tensor = jax.tree.map(lambda array: rng.normal(size=array.shape), model.parameters)
    if even:
        tensor = jax.tree.map(lambda array: array / np.linalg.norm(array, axis=0), tensor)
    change = signal / model.with_coefficients(tensor).linear_predictor(x).std()
    return x, model.with_coefficients(tensor.with_array(0, tensor.arrays[0] * change))


def responses(model, x, seed):
    return np.asarray(model.sample(jax.random.key(seed), x))


def references(folder):
    data = np.load(folder / "totr_reference.npz")
    table("totr's reference fit", "its log-likelihood", "mtjax's, less that")
    for name, options in REFERENCES.items():
        fit, theirs = (
            mtjax.fit_totr(data["x"], data["y"], 2, intercept=False, **options),
            data[f"{name}_loglik"],
        )
        row(name, f"{float(theirs):.5f}", f"{float(fit.log_likelihood - theirs):+.1e}")


def against_tensorly():
    options = {"format": "tucker", "intercept": False}
    table(
        "Tucker, scalar response",
        "mtjax",
        "TensorLy",
        "ratio",
        "first call",
        "loss",
        "TensorLy's",
        "ratio with one start",
    )
    for left, rank, samples in (((32, 32), 4, 2000), ((12, 10, 8), 3, 1000), ((25, 25), 5, 1000)):
        x, model = draw("tucker", left, (), rank, samples, 0, signal=3)
        y = responses(model, x, 0)
        ours = timed(lambda x=x, y=y, r=rank: mtjax.fit_totr(x, y, r, **options))
        peer = TuckerRegressor([rank] * len(left), reg_W=1e-6, random_state=0, verbose=0)
        theirs = timed(lambda x=x, y=y, peer=peer: peer.fit(tensorly.tensor(x), y), repeats=2)
        one = timed(lambda x=x, y=y, r=rank: mtjax.fit_totr(x, y, r, starts=1, tol=1e-7, **options))
        assert one.result.deviance < (1 + 1e-6) * ours.result.deviance
        losses = ours.result.deviance, ((peer.predict(x) - y) ** 2).sum()
        compare(
            f"{samples} x {left}, rank {rank}",
            ours,
            theirs,
            *(f"{loss:.2f}" for loss in losses),
            f"{theirs.warm / one.warm:.1f}x",
        )


def sweeps():
    def sweep(x, y, family, format, rank):
        options = {"family": family, "format": format, "starts": 1, "tol": 0}
        solver = mtjax.IRLS(accelerate=False)
        runs = [
            timed(lambda n=n: mtjax.fit_gmlm(x, y, rank, max_steps=n, solver=solver, **options), 5)
            for n in (1, 21)
        ]
        steps = int(runs[1].result.steps - runs[0].result.steps)
        size = sum(array.size for array in runs[0].result.model.parameters.arrays)
        return (runs[1].warm - runs[0].warm) / steps, size

    table("a sweep", "format, rank", "parameters", "time", "CP's rank", "CP's time", "ratio")
    for family in ("gaussian", "binomial"):
        x, y = _planted.planted(family, 500, (20, 15), (30, 25), 30)
        for format, rank in (("tucker", 4), ("train", 5), ("ring", 3), ("outer", 1)):
            ours, size = sweep(x, y, family, format, rank)
            cp = sweep(x, y, family, "cp", round(size / 90))[0]
            times = seconds(ours), round(size / 90), seconds(cp), f"{ours / cp:.1f}"
            row(family, f"{format}, {rank}", size, *times)


def coverage():
    table("95% intervals, 100 fits", "entries of B", "the mean", "a new response")
    cases = [("gaussian", format) for format in ("cp", "tucker", "train", "ring", "outer")]
    for family, format in [*cases, ("poisson", "cp"), ("binomial", "tucker"), ("gamma", "train")]:
        x, model = draw(format, (6, 5), (5, 6), 2, 300, 1, family, 0.7)
        truth, mean, covered = model.coefficients.full(), model.predict(x[:4]), []
        for seed in range(100):
            y, new = responses(model, x, seed), responses(model, x[:4], 1000 + seed)
            fit = mtjax.fit_gmlm(x, y, 2, family=family, format=format, inference=True)
            errors = abs(fit.model.coefficients.full() - truth) / fit.standard_errors()
            covered.append([np.mean(errors < 1.96)])
            for value, noise in ((mean, False), (new, True))[: 2 if seed < 25 else 1]:
                low, high = fit.predict_interval(x[:4], noise=noise)
                covered[-1].append(np.mean((low <= value) & (value <= high)))
        shares = (np.mean([one[k] for one in covered if len(one) > k]) for k in range(3))
        row(f"{family}, {format}", *(f"{share:.1%}" for share in shares))


def levels():
    table("rejections at 5% of a true null", "data sets", "by 19 resamples", "by the F test")
    groups = np.arange(60) % 4
    one_hot = np.eye(4)[groups]
    nulls = {
        "two of four groups are alike": (np.eye(3)[np.minimum(groups, 2)], 2.0),
        "no group differs": (0 * one_hot, 0.0),
    }
    for name, (x, size) in nulls.items():
        fits = [lambda y, x=x: mtjax.fit_totr(x, y, 1, starts=1) for x in (x, one_hot)]
        mean = size * np.einsum("n,a,b->nab", np.minimum(groups, 2), [1, 2, -1], [1, -1, 1, 0])
        p = []
        for seed in range(300):
            y, key = (
                mean + np.random.default_rng(seed).normal(size=mean.shape),
                jax.random.key(seed),
            )
            p.append(
                [mtjax.nested_test(*fits, x, y, resamples=n, key=key).p_value for n in (19, 0)]
            )
        row(name, len(p), *(f"{share:.1%}" for share in (np.array(p) <= 0.05).mean(axis=0)))


def ranks():
    table('`rank="auto"`, runs of 10 that find rank', *range(1, 6))
    for family, even in (("gaussian", True), ("poisson", True), ("gaussian", False)):
        found = []
        for rank in range(1, 6):
            drawn = (
                draw("cp", (8, 6), (7, 6), rank, 200, seed, family, 0.7, even) for seed in range(10)
            )
            fits = (mtjax.fit_gmlm(x, responses(m, x, 0), family=family) for x, m in drawn)
            found.append(sum(fit.rank == rank for fit in fits))
        row(f"{family}, components of {'equal' if even else 'random'} size", *found)


if __name__ == "__main__":
    folder = start(__doc__)
    warnings.simplefilter("ignore", mtjax.FitWarning)
    if folder:
        references(folder)
    for part in (against_tensorly, sweeps, coverage, levels, ranks):
        part()
