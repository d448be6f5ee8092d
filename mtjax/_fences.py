"""Keeping matrix products out of the fused reductions that XLA miscompiles on CPUs.

Before JAX 0.12, XLA hands a reduction and the operations that feed it to the YNNPACK library as
one program. That program reads the wrong memory if it holds a matrix product whose right operand
is a broadcast, or one with a few rows and tens of thousands of columns. It can crash on seven axes
or more.

A compiler option turns this off, but only for an outermost `jax.jit`, which may be the user's, and
XLA drops an `optimization_barrier` before it fuses. So each product is followed by a fence: an
identity that the library does not know. Delete this file when JAX 0.12 is the lowest version.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

P = ParamSpec("P")
T = TypeVar("T")

# `vmap` may add the missing axes after the fences are placed.
_MANY_AXES = 5


def _fence_on_cpu(array: Array, *, closed: bool) -> Array:
    if not closed or not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    bits = jnp.finfo(array.dtype)
    return lax.reduce_precision(array, bits.nexp, bits.nmant)


# An open fence does nothing. Transposing closes it, so the fences before a product guard the
# products of the backward pass, and cost the forward pass nothing.
_fence = core.Primitive("mtjax_fence")
_fence.def_impl(lambda array, closed: array)
_fence.def_abstract_eval(lambda array, closed: array)
ad.deflinear2(_fence, lambda cotangent, _, closed: [_fence.bind(cotangent, closed=not closed)])
batching.defvectorized(_fence)
mlir.register_lowering(_fence, lambda _, array, closed: [array])
mlir.register_lowering(_fence, mlir.lower_fun(_fence_on_cpu, False), platform="cpu")


def _with_fences(equation: core.JaxprEqn, before: bool, after: bool) -> list[core.JaxprEqn]:
    """The equation between fences, which are closed `before` it, `after` it, or neither."""

    def fence(source: Any, target: core.Var, closed: bool) -> core.JaxprEqn:
        params = {"closed": closed}
        return equation.replace(primitive=_fence, invars=[source], outvars=[target], params=params)

    operands: list[Any] = [core.Var(operand.aval) for operand in equation.invars]
    result = core.Var(equation.outvars[0].aval)
    return [
        *(fence(old, new, before) for old, new in zip(equation.invars, operands, strict=True)),
        equation.replace(invars=operands, outvars=[result]),
        fence(result, equation.outvars[0], after),
    ]


def _sums_many_axes(equation: Any) -> bool:
    return equation.primitive is lax.reduce_sum_p and equation.invars[0].aval.ndim >= _MANY_AXES


def _fenced(program: Any) -> Any:
    """A jaxpr with fences at every depth. One that needs no more is returned as it is."""
    if isinstance(program, core.ClosedJaxpr):
        inner = _fenced(program.jaxpr)
        return program if inner is program.jaxpr else program.replace(jaxpr=inner)
    if not isinstance(program, core.Jaxpr):
        return program
    closed = [one for one in program.eqns if one.primitive is _fence and one.params["closed"]]
    guarded = {id(value) for one in closed for value in (*one.invars, *one.outvars)}
    equations = []
    for equation in program.eqns:
        if equation.primitive is lax.dot_general_p and id(equation.outvars[0]) not in guarded:
            equations += _with_fences(equation, before=False, after=True)
        elif _sums_many_axes(equation) and id(equation.invars[0]) not in guarded:
            equations += _with_fences(equation, before=True, after=False)
        else:
            equations.append(_with_fenced_bodies(equation))
    return program if _identical(equations, program.eqns) else program.replace(eqns=equations)


def _with_fenced_bodies(equation: core.JaxprEqn) -> core.JaxprEqn:
    """A loop, a branch or a call, with fences in the jaxprs that it holds."""
    params = {name: _fenced_parameter(value) for name, value in equation.params.items()}
    unchanged = _identical(list(params.values()), list(equation.params.values()))
    return equation if unchanged else equation.replace(params=params)


def _fenced_parameter(value: Any) -> Any:
    if not isinstance(value, tuple):
        return _fenced(value)
    parts = [_fenced(part) for part in value]
    if _identical(parts, list(value)):
        return value
    return tuple(parts) if type(value) is tuple else type(value)(*parts)


def _identical(new: list[Any], old: list[Any]) -> bool:
    return list(map(id, new)) == list(map(id, old))


def fenced(function: Callable[P, T]) -> Callable[P, T]:
    """The function with a fence after each matrix product. It must return a tree of arrays."""
    if jax.__version_info__ >= (0, 12):
        return function

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        program, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        results = jax.core.eval_jaxpr(_fenced(program.jaxpr), program.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call
