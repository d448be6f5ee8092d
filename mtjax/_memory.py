"""Refusing a problem before the operating system kills it."""

import re
from pathlib import Path

import jax
import psutil

_ALWAYS_FITS = 2**26


def _available() -> int:
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    container = (file.read_text().strip() for file in Path("/sys/fs/cgroup").glob("memory.max"))
    free = [psutil.virtual_memory().available, *map(int, filter(str.isdigit, container))]
    for file in Path("/proc/self").glob("limits"):
        caps = re.findall(r"Max address space +(\d+)", file.read_text())
        free += [max(int(cap) - psutil.Process().memory_info().vms, 0) for cap in caps]
    return min(free)


def require_memory(size: int | float, what: str, remedy: str) -> None:
    """Raise `MemoryError` unless `size` bytes are free on the default device."""
    if size > _ALWAYS_FITS and size > (available := _available()):
        raise MemoryError(
            f"{what} needs about {min(size, 1e300) / 1e9:,.4g} GB of memory, "
            f"and {available / 1e9:.3g} GB is free. {remedy}"
        )
