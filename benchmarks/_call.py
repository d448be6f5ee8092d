"""A row of `calls.py`."""

from collections.abc import Callable
from typing import NamedTuple


class Call(NamedTuple):
    """`ours(*data)` gives an array, and `peer()` does the nearest job by other means.

    A `traced` call is also timed under jit, and differentiated in its first array. `estimator` is
    the same fit through scikit-learn.
    """

    name: str
    data: tuple
    ours: Callable
    peer_name: str
    peer: Callable
    traced: bool = False
    estimator: object = None
