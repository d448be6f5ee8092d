"""A projector's weights as a SciPy matrix, for the ML-EM that is the peer."""

import numpy as np
from scipy import sparse


def system_matrix(projector, dtype):
    size = projector.shape[0]
    cosine, sine = np.cos(projector.angles)[:, None], np.sin(projector.angles)[:, None]
    flat, line, offset = abs(sine) > abs(cosine), np.arange(size), projector.offsets[:, None]
    major, minor = np.where(flat, sine, cosine), np.where(flat, cosine, sine)
    position = (np.where(flat, -offset, offset) + (line - size // 2) * minor) / major + size // 2
    rows, matrix = np.arange(len(flat)).repeat(size), 0
    for pixel in (np.floor(position), np.floor(position) + 1):
        weights = (1 - abs(position - pixel)) / abs(major) * ((pixel >= 0) & (pixel < size))
        pixel = pixel.clip(0, size - 1).astype(int)
        places = rows, np.where(flat, pixel * size + line, line * size + pixel).ravel()
        matrix += sparse.csr_array((weights.astype(dtype).ravel(), places), (len(flat), size**2))
    image = np.random.default_rng(0).random(projector.shape)
    assert np.allclose(matrix @ image.ravel(), projector(image), rtol=1e-4, atol=1e-2)
    return matrix
