import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_close

import mtjax
from mtjax.kernels import gram, gram_matvec


def dense(a, b, excess):
    return (jnp.einsum("ijr,ijc->irc", a, b) + excess).prod(axis=0) - excess


def cores(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape) * 0.3


@pytest.mark.parametrize(
    ("inputs", "functions", "rows", "columns", "excess"),
    [(7, 4, 409, 661, True), (11, 3, 401, 5, False), (2, 23, 1, 9, True)],
)
def test_tiles_cover_the_matrix_once(inputs, functions, rows, columns, excess, tol):
    a, b = cores(inputs, functions, rows), cores(inputs, functions, columns, seed=1)
    for other, right in ((b, b), (None, a)):
        expected, vectors = np.asarray(dense(a, right, excess)), cores(right.shape[-1], 2)
        assert_close(gram(a, other, excess=excess), expected, tol / 100)
        assert_close(gram_matvec(a, other, vectors, excess=excess), expected @ vectors, tol / 100)


def test_excess_keeps_small_digits_in_float32():
    a = cores(50, 4, 9) * 1e-4
    assert_close(gram(a.astype("float32"), excess=True), dense(a, a, True), 1e-5)


@pytest.mark.parametrize("zero_factors", [0, 1, 2])
def test_derivatives_where_factors_are_zero(zero_factors):
    a, weights = cores(7, 2, 409), cores(409, 409)
    a[:zero_factors, :, 0], a[:zero_factors, :, 400] = [1, 0], [-1, 0]
    direction = cores(7, 2, 409, seed=2)

    def ours(a):
        return (weights * gram(a, excess=True)).sum()

    def theirs(a):
        return (weights * dense(a, a, True)).sum()

    expected = jax.grad(theirs)(a)
    assert_close(jax.grad(ours)(a), expected, 1e-9)
    assert_close(jax.jvp(ours, (a,), (direction,))[1], (expected * direction).sum(), 1e-9)


def test_mtensor_against_its_dense_tensor(tol):
    a, b = ([cores(n, p, seed=n + p) for p in (2, 4, 3)] for n in (5, 30))
    dense_a, dense_b = (np.einsum("ma,mb,mc->mabc", *c) for c in (a, b))
    first, second = mtjax.MTensor(a), mtjax.MTensor(b)
    assert first.shape == (5, 2, 4, 3)
    assert_close(first.full(), dense_a, tol)
    assert_close(first.cores[1], a[1], tol)
    assert_close(first.fibre([1, 3, 0]), dense_a[:, 1, 3, 0], tol)
    assert_close(first.entry(4, [0, 2, 2]), dense_a[4, 0, 2, 2], tol)
    for rows in ([3, 0], slice(1, 4), np.arange(5) > 2):
        assert_close(first[rows].full(), dense_a[rows], tol)
    assert_close(first.inner(second), np.einsum("mabc,nabc->mn", dense_a, dense_b), tol)
    assert_close(first.row_norms(), np.linalg.norm(dense_a.reshape(5, -1), axis=1), tol)
    assert_close(first.norm(), np.linalg.norm(dense_a), tol)
    for tensor, array in ((first, dense_a), (second, dense_b)):
        assert_close(tensor.singular_values(), np.linalg.svdvals(array.reshape(-1, 24)), tol)


def test_mtensor_refuses_what_it_cannot_do():
    tensor = mtjax.MTensor([np.ones((3, 5))] * 500)
    with pytest.raises(MemoryError, match="fibre"):
        tensor.full()
    with pytest.raises(ValueError, match=r"index\[499\]"):
        tensor.fibre([0] * 499 + [5])
    with pytest.raises(IndexError):
        tensor[3]
    with pytest.raises(ValueError, match="equally many rows"):
        mtjax.MTensor([np.ones((3, 2)), np.ones((4, 2))])
