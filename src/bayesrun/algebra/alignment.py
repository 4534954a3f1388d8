"""NumPy arrays whose dimensions are named axes, viewed over other axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesrun.algebra.graph import Axis, shape_of


def align(values: Any, axes: tuple[Axis, ...], wanted: tuple[Axis, ...]) -> Any:
    """A view of `values`, whose last dimensions are `axes`, that broadcasts against `wanted`."""
    if axes == wanted:
        return values
    if not axes:
        return values[(..., *[None] * len(wanted))]
    lead = values.ndim - len(axes)
    moved = values.transpose([*range(lead), *(lead + axes.index(axis) for axis in wanted if axis in axes)])
    return moved[(..., *(slice(None) if axis in axes else None for axis in wanted))]


def broadcast(values: Any, shape: tuple[int, ...]) -> Any:
    """As `np.broadcast_to`, which takes ten times as long where the shape is already right."""
    if values.shape != shape or type(values) is not np.ndarray:
        return np.broadcast_to(values, shape)
    view = values.view()
    view.setflags(write=False)
    return view


def spread(values: Any, axes: tuple[Axis, ...], wanted: tuple[Axis, ...]) -> Any:
    """A read-only view of `values`, whose dimensions are `axes`, with a whole dimension for each of `wanted`."""
    return broadcast(align(values, axes, wanted), shape_of(wanted))
