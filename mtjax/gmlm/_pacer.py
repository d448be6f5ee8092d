"""Keeping a long eager descent visible and interruptible."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._status import progress

_SECONDS_BEFORE_BAR = 2.0


class Pacer:
    """Cuts eager descents into stretches of under a second, and shows a bar if they last."""

    def __init__(self, work: int):
        self.stretch, self.began, self.bar = max(1, 2**28 // work), None, None

    def __call__(self, descend: Callable[[Any, Any], Any], run: Any) -> Any:
        while not run.over:
            before, steps = time.perf_counter(), int(run.steps)
            run = descend(run, np.int32(steps + self.stretch))
            taken, now = int(run.steps) - steps, time.perf_counter()
            if self.began is None:  # that stretch included the compilation
                self.began = now
                continue
            if jax.process_count() == 1:  # several must all pause at the same steps
                self.stretch = max(1, min(4 * self.stretch, int(0.5 * taken / (now - before))))
            if self.bar is None and now - self.began > _SECONDS_BEFORE_BAR:
                self.bar = progress("fitting", "steps", delay=0, mininterval=1)
            if self.bar is not None:
                self.bar.set_postfix_str(f"objective {run.progress.objective:.8g}", refresh=False)
                self.bar.update(taken)
        return run

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
