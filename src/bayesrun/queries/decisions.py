"""What the answer to `policy()` holds besides its value. Pickled answers name this module."""

from collections.abc import Sequence
from typing import NamedTuple


class Options(NamedTuple):
    """A decision's states, and their expected utilities under each rule of its policy."""

    states: Sequence[str]
    utilities: list[list[float]]
