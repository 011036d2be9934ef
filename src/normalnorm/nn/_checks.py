"""Checks of the layers' arguments, whose errors name the argument."""

import math
from numbers import Integral, Real
from typing import Any, get_args

from ._spec import Backend


def count(name: str, value: Any) -> int:
    """Return ``value`` as an integer of at least 1."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, got {value}")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    """Return ``value`` as a finite float of at least 0."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {value}")
    return float(value)


def fraction_or_none(name: str, value: Any) -> float | None:
    """Return ``value`` as a float from 0 to 1, or None."""
    if value is not None and non_negative(name, value) > 1:
        raise ValueError(f"{name} must be from 0 to 1, or None, got {value}")
    return None if value is None else float(value)


def non_negative_or_none(name: str, value: Any) -> float | None:
    """Return ``value`` as a finite float of at least 0, or None."""
    return None if value is None else non_negative(name, value)


def backend(name: str, value: Any) -> Backend:
    """Return ``value`` if it names a back end."""
    if value not in get_args(Backend):
        raise ValueError(f"{name} must be one of {get_args(Backend)}, got {value!r}")
    return value


#: The attributes that a user may set at any time, and the check that each goes through.
SETTINGS = {
    "eps": non_negative,
    "alpha": non_negative,
    "noise_factor": non_negative,
    "newton_steps": count,
    "momentum": fraction_or_none,
    "backend": backend,
    "stretch_limit": non_negative_or_none,
}
