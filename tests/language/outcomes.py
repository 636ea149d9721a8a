"""A model's result at a point, in a format that can be stored and compared."""

import hashlib

import numpy as np

from stanopencl.runtime.errors import FatalError, Rejection

TOLERANCE = 1e-9


def compute_digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:10]


def get_outcome(method, theta, **options):
    """Return the density followed by any gradient, or the error as "Kind: message"."""
    try:
        result = method(np.asarray(theta, float), **options)
    except (Rejection, FatalError) as error:
        message = str(error).split("\n")[0].split(" (in ")[0]
        return f"{type(error).__name__}: {message}"
    return np.hstack(result if isinstance(result, tuple) else [result]).tolist()


def is_error(outcome):
    return isinstance(outcome, str)


def round_outcome(outcome):
    return outcome[:120] if is_error(outcome) else [float(f"{x:.13g}") for x in outcome]


def describe_difference(actual, expected):
    """Return None if the outcomes agree.

    Errors are compared by type. The gradient is ignored if the expected density is not finite.
    """
    if is_error(actual) or is_error(expected):
        same = str(actual).split(":")[0] == str(expected).split(":")[0]
        return None if same else f"{str(actual)[:200]}, but Stan gives {str(expected)[:200]}"
    if len(actual) != len(expected):
        return f"{len(actual)} numbers, but Stan gives {len(expected)}"
    count = len(actual) if np.isfinite(expected[0]) else 1
    close = np.isclose(actual[:count], expected[:count], TOLERANCE, TOLERANCE, equal_nan=True)
    differences = [
        f"{f'gradient[{k}]' if k else 'density'} is {actual[k]!r}, but Stan gives {expected[k]!r}"
        for k in np.flatnonzero(~close)
    ]
    return "; ".join(differences[:6]) or None
