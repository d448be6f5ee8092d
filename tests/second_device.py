"""Calls on data that is committed to the second of two devices. It prints where results lie."""

import json

import jax
import numpy as np

import mtjax
from mtjax import imaging

if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_disable_most_optimizations", True)
    points = np.random.default_rng(0).random((40, 2))
    x, y = jax.device_put((points, 2 * points), jax.devices()[1])
    surface, tensor = mtjax.fit_mtensor(x, y), mtjax.fit_totr(x, y, 2, inference=True)
    system = mtjax.fit_dynamics(x, y)
    results = {
        "m-tensor": (surface, surface.model.predict(points), surface.predict_std(x)),
        "tensor": (tensor, tensor.model(x[0]), tensor.predict_interval(x)),
        "surrogate": mtjax.fit_surrogate(x, y),
        "stream": mtjax.fit_stream(x, y).update(points, points),
        "dynamics": (system, mtjax.simulate(system, x[0], [0, 1], adaptive=False)),
        "imaging": imaging.mlem(imaging.Projector(4, 5, 8), x),
    }
    arrays = {name: jax.tree.leaves(result) for name, result in results.items()}
    places = {
        name: sorted({leaf.device.id for leaf in leaves if isinstance(leaf, jax.Array)})
        for name, leaves in arrays.items()
    }
    print(json.dumps(places))
