"""Emission tomography: a parallel-beam projector, simulated scans, and reconstructions.

A volume is (rows, columns, ...), where the other axes may be slices and frames. Counts are
(bins, ...), for the projector's bins. Their mean is `attenuation * projector(volume) + background`.
"""

from ._projector import Projector
from ._reconstruct import mlem, reconstruct
from ._simulate import phantom, simulate_scan

__all__ = ["Projector", "mlem", "phantom", "reconstruct", "simulate_scan"]
