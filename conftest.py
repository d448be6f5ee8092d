"""Tests and docstring examples run in float64, unless they ask for both precisions."""

import gc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mtjax

jax.config.update("jax_enable_x64", True)
# The tests are small, and spend their time compiling and collecting what tracing leaves.
jax.config.update("jax_disable_most_optimizations", True)
gc.set_threshold(200_000, 50, 1000)


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(mtjax=mtjax, jax=jax, jnp=jnp, np=np, eqx=eqx)


@pytest.fixture(autouse=True, scope="module")
def _few_programs():
    """Each compiled kernel maps memory, and Linux allows a process only so many maps."""
    yield
    jax.clear_caches()


@pytest.fixture(params=["float64", "float32"])
def tol(request):
    """Run the test with and without float64, and give it a relative tolerance to suit."""
    wide = request.param == "float64"
    with jax.enable_x64(wide):
        yield 1e-8 if wide else 2e-3


@pytest.fixture
def compilations():
    """A list that grows by one with each compilation."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
