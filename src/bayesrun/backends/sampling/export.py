"""Draws in the layout that ArviZ reads."""

from __future__ import annotations

import errno
import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from bayesrun.algebra.evaluate import Values, evaluate
from bayesrun.algebra.graph import Array, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.backends.sampling.preparation import generator
from bayesrun.backends.sampling.run import Sampled
from bayesrun.backends.sampling.search.starts import CHAINS
from bayesrun.errors import BayesError
from bayesrun.formats.disk import atomic_path
from bayesrun.posteriors.base import Posterior, Settings
from bayesrun.posteriors.sampled.draws import Draws

Quantities = Mapping[str, tuple[Array, Sequence[Sequence[Any]]]]
_KINDS = {"diverging": bool, "n_steps": int, "tree_depth": int, "leaps": int, "parts": int}


def to_datatree(posterior: Posterior, quantities: Quantities, settings: Settings) -> Any:
    """An xarray DataTree. Each quantity comes with the labels along each of its dimensions."""
    try:
        import xarray
    except ImportError:
        raise BayesError("draws for ArviZ need xarray: pip install 'bayesrun[all]'") from None

    values, statistics, method = _draws(posterior, [array for array, _ in quantities.values()], settings)
    chains, length = next(iter(statistics.values())).shape
    steps = {"chain": np.arange(chains), "draw": np.arange(length)}
    variables, coordinates = {}, dict[str, Any](steps)
    for name, (array, labels) in quantities.items():
        dims = [f"{name}_dim_{number}" for number in range(len(array.dims))]
        coordinates |= dict(zip(dims, map(list, labels), strict=True))
        drawn = np.broadcast_to(evaluate(array, values), (chains * length, *array.shape))
        variables[name + "_" * (name in steps)] = (*steps, *dims), np.array(drawn).reshape(chains, length, *array.shape)
    records: dict[str, Any] = {
        name: (tuple(steps), each.astype(_KINDS.get(name, float))) for name, each in statistics.items()
    }
    about = {"inference_library": "bayesrun", "method": method}
    groups = {
        "posterior": xarray.Dataset(variables, coordinates, about),
        "sample_stats": xarray.Dataset(records, steps, about),
    }
    return xarray.DataTree.from_dict(groups)


def write_draws(tree: Any, path: str) -> None:
    """As NetCDF."""
    if not find_spec("netCDF4"):
        raise BayesError("writing draws needs netCDF4: pip install 'bayesrun[all]'")
    with atomic_path(path) as temporary:
        try:
            tree.to_netcdf(temporary, engine="netcdf4")
        except RuntimeError as error:  # how the library reports a full disk
            raise OSError(errno.EIO, str(error)) from None


def _draws(posterior: Posterior, arrays: Sequence[Array], settings: Settings) -> tuple[Values, dict[str, Floats], str]:
    """Values with the chains end to end, statistics of shape (chains, draws), and the method."""
    if not (isinstance(posterior, Draws) and posterior.markov):
        length = math.ceil((settings.draws or 4000) / CHAINS)
        values, method = posterior.draw(CHAINS * length, generator(settings.seed, "export"))
        return values, {"diverging": np.zeros((CHAINS, length))}, method
    read = {source for array in arrays for source in array.expr.sources if isinstance(source, Variable)}
    posterior.trust(sorted(read, key=lambda variable: variable.name))
    chained = posterior.batch.values
    values = {variable: chained[variable].reshape(-1, variable.size) for variable in read}
    if isinstance(posterior, Sampled):
        return values, posterior.statistics, posterior.method
    return values, {"diverging": np.zeros(next(iter(chained.values())).shape[:2])}, posterior.method
