"""Fits on sharded data beside the same on one device. It prints JSON.

With a process number and a port as arguments, it is one of two processes.
"""

import json
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from planted import planted

import mtjax


def shard(array, kind=AxisType.Auto):
    mesh = jax.make_mesh((jax.device_count(),), ("samples",), (kind,))
    sharding = NamedSharding(mesh, PartitionSpec("samples"))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def points(samples):
    x = np.random.default_rng(0).random((samples, 12))
    return x, np.sin(x[:, :4].sum(axis=1))


def counts(samples):
    x, y, _ = planted("poisson", samples)
    return x, y, np.arange(y.size).reshape(y.shape) % 7 > 0


CASES = {
    "gmlm": (
        counts,
        lambda x, y, mask: mtjax.fit_gmlm(x, y, 2, family="poisson", mask=mask, tol=1e-15),
    ),
    "totr": (lambda n: planted("gaussian", n)[:2], lambda x, y: mtjax.fit_totr(x, y, 2, tol=1e-15)),
    "ptotr": (lambda n: planted("ptotr", n)[:2], lambda x, y: mtjax.fit_ptotr(x, y, 1, tol=1e-15)),
    "labels": (
        lambda n: planted("multinomial", n, right=(3,))[:2],
        lambda x, y: mtjax.fit_gmlm(x, y, 1, family="multinomial", tol=1e-15),
    ),
    "ali": (points, lambda x, y: mtjax.fit_mtensor(x, y, solver=mtjax.ALI(max_rows=40))),
    "iterative": (
        points,
        lambda x, y: mtjax.fit_mtensor(x, y, solver=mtjax.Iterative(1e-3, rank=40)),
    ),
}


def difference(name, kind):
    data, fit = CASES[name]
    arrays = data(400)
    expected = np.asarray(fit(*arrays).model.predict(arrays[0]))
    spread = [shard(array, kind) for array in arrays]
    predicted = fit(*spread).model.predict(spread[0])
    assert not predicted.is_fully_replicated
    errors = [abs(part.data - expected[part.index]).max() for part in predicted.addressable_shards]
    return float(max(map(float, errors)) / abs(expected).max())


def exchanged(name, samples, kind=AxisType.Auto):
    """The numbers in each exchange of the compiled fit and prediction."""
    data, fit = CASES[name]
    program = jax.jit(lambda *arrays: fit(*arrays).model.predict(arrays[0]))
    text = program.lower(*(shard(array, kind) for array in data(samples))).compile().as_text()
    results = re.findall(
        r"= (.*?) (?:all-\w+(?:-all)?|collective-permute|reduce-scatter)[-\w]*\(", text
    )
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(results))
    return sorted(int(np.prod([int(n) for n in shape.split(",") if n])) for shape in shapes)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    ALONE = len(sys.argv) == 1
    if ALONE:
        jax.config.update("jax_num_cpu_devices", 4)
    else:
        address = f"127.0.0.1:{sys.argv[2]}"
        settings = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(
            address, 2, int(sys.argv[1]), initialization_timeout=60, **settings
        )
    report = {"differences": {name: difference(name, AxisType.Auto) for name in CASES}}
    if ALONE:
        report["differences"] |= {
            f"explicit {k}": difference(k, AxisType.Explicit) for k in ("gmlm", "ali")
        }
        kinds = {"gmlm": AxisType.Explicit, "totr": AxisType.Auto, "ptotr": AxisType.Auto}
        report["exchanged"] = {
            k: [exchanged(k, n, kind) for n in (4000, 400_000)] for k, kind in kinds.items()
        }
        report["ali"] = max(exchanged("ali", 8000))
    print(json.dumps(report))
