"""Short vectors that stay in registers, for kernels on matrices too small for a compiler to vectorise well.

Lanes can be added and subtracted, and multiplied by a number on their left. Arrays need room for whole vectors.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from bayesrun.native.kernels import Floats

Lanes: TypeAlias = Floats
WIDTH = 8


def zeros() -> Lanes:
    return np.zeros(WIDTH)


def load(array: Floats, at: int) -> Lanes:
    return np.array(array[at : at + WIDTH])


def store(array: Floats, at: int, lanes: Lanes) -> None:
    array[at : at + WIDTH] = lanes


def with_lane(lanes: Lanes, index: int, value: float) -> Lanes:
    """A copy with one lane replaced, or none if there is no such lane."""
    return np.where(np.arange(WIDTH) == index, value, lanes)
