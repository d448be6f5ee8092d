"""Timing, peak memory and tables, for every benchmark. Importing it turns on float64."""

import argparse
import gc
import multiprocessing
import os
import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import jax
import threadpoolctl

jax.config.update("jax_enable_x64", True)


class Timing(NamedTuple):
    first: float
    warm: float
    result: object


def start(description):
    """Name the machine, and return the folder of outside data, if one was given."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="folder of the outside data sets")
    data = parser.parse_args().data
    kernels = {pool.get("architecture") for pool in threadpoolctl.threadpool_info()} - {None}
    print(f"\n# {description}\n")
    print(
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores,", end=" "
    )
    print(f"BLAS kernels {', '.join(kernels)}")
    return data


def timed(call, repeats=7, budget=8.0):
    """The first call, with nothing compiled, and the median of back-to-back calls after it."""
    jax.clear_caches()
    gc.collect()
    gc.freeze()
    time.sleep(0.3)  # until the last contender's BLAS threads stop spinning
    times = []
    while len(times) < 2 or (len(times) <= repeats and sum(times[1:]) < budget):
        begin = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - begin)
    return Timing(times[0], statistics.median(times[1:]), result)


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _measure(prepare, arguments, whole):
    call = prepare(*arguments)
    jax.numpy.zeros(1).block_until_ready()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    jax.block_until_ready(call())
    return _resident("VmHWM") - (0 if whole else before)


def peak_memory(prepare, *arguments, whole=False):
    """Bytes by which the call that `prepare` returns raises a new process's peak, on Linux.

    With `whole`, all that the process holds at that peak.
    """
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        peak = pool.apply(_measure, (prepare, arguments, whole))
        pool.close()
        pool.join()
    return peak


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def compare(name, ours, peer, *more):
    ratio = f"{peer.warm / ours.warm:.1f}x"
    row(name, seconds(ours.warm), seconds(peer.warm), ratio, seconds(ours.first), *more)
