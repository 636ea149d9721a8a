"""The complex functions that need more than one NumPy call."""

from typing import Any

import numpy as np

from stanopencl.runtime.host.rules import Array, check_same_shape


def to_complex(real: Any = 0.0, imaginary: Any = 0.0) -> Array:
    """Combine the components directly, because `1j * inf` has a NaN real part."""
    check_same_shape(
        "to_complex",
        *(np.shape(component) for component in (real, imaginary) if np.ndim(component)),
    )
    z = np.empty(np.shape(real) or np.shape(imaginary), complex)
    z.real, z.imag = real, imaginary
    return z


def norm(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


def polar(radius: float, angle: float) -> Array:
    if not radius >= 0 or not np.isfinite(angle):
        return to_complex(np.nan, 0.0)
    return to_complex(radius * np.cos(angle), radius * np.sin(angle))


def proj(z: complex) -> complex:
    return complex(np.inf, np.copysign(0.0, z.imag)) if np.isinf(z) else z


def fft(x: Array) -> Array:
    return np.fft.fftn(x) if x.size else x


def inv_fft(x: Array) -> Array:
    return np.fft.ifftn(x) if x.size else x


fft2, inv_fft2 = fft, inv_fft
