"""The m-tensor authors' recipe in NumPy, which is the baseline, and their test problem."""

import numpy as np
import scipy.linalg

from mtjax.problems import latin_hypercube, rosenbrock


def sample(samples, inputs, seed=0):
    x = latin_hypercube(samples, inputs, (-5, 10), seed=seed)
    return x, rosenbrock(x)


def relative_error(prediction, y):
    return np.linalg.norm(np.asarray(prediction) - y) / np.linalg.norm(y)


def cores(x):
    """Raw monomials of degree 4, the non-constant ones times the hand-picked factor."""
    factors = np.r_[1, np.full(4, 1e-5 if x.shape[1] < 50 else 1e-7)]
    return np.stack([np.vander(column, 5, increasing=True) * factors for column in x.T])


def gram(a, b):
    matrix = np.ones((a.shape[1], b.shape[1]))
    for left, right in zip(a, b, strict=True):
        matrix *= left @ right.T
    return matrix


def fit(x, y):
    rows = cores(x)
    return rows, np.linalg.lstsq(gram(rows, rows), y)[0]


def fit_by_cholesky(x, y):
    """Faster than `fit`, for timing. The jitter lets the factorisation finish."""
    rows = cores(x)
    matrix = gram(rows, rows)
    matrix[np.diag_indices_from(matrix)] += 1e-10
    factor = scipy.linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return rows, scipy.linalg.cho_solve(factor, y, check_finite=False)


def predict(model, x):
    return gram(cores(x), model[0]) @ model[1]


def fit_ali(x, y, threshold):
    """Test one row at a time against a growing Cholesky factor, then fit the kept rows."""
    rows, kept = cores(x), []
    chosen, packed = np.empty_like(rows), np.empty(len(x) * (len(x) + 1) // 2)
    for index in range(len(x)):
        count = len(kept)
        chosen[:, count] = rows[:, index]
        line = gram(chosen[:, : count + 1], rows[:, index, None])[:, 0]
        part = scipy.linalg.blas.dtpsv(count, packed, line[:-1], trans=1) if kept else line[:0]
        distance = line[-1] - part @ part
        if distance > threshold:
            end = (count + 1) * (count + 2) // 2
            packed[end - count - 1 : end] = np.r_[part, distance**0.5]
            kept.append(index)
    z = scipy.linalg.lapack.dpptrs(len(kept), packed, y[kept, None])[0]
    return rows[:, kept], z[:, 0]
