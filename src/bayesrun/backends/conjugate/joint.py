"""The named joint distributions that posterior laws add up to."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesrun.algebra.alignment import align
from bayesrun.algebra.arrays import at, known
from bayesrun.algebra.build import number
from bayesrun.algebra.graph import Array, Constant, Take
from bayesrun.algebra.terms import factor
from bayesrun.distributions.family import Family
from bayesrun.model.laws import Law
from bayesrun.posteriors.base import Form
from bayesrun.posteriors.forms import form_of

# For the family of a scale: the joint family, the mean's, and which of its arguments is what power of the scale.
_PAIRS = {
    "InverseGamma": ("NormalInverseGamma", "Normal", "sd", 0.5),
    "Gamma": ("NormalGamma", "Normal", "sd", -0.5),
    "InverseWishart": ("NormalInverseWishart", "MultivariateNormal", "cov", 1.0),
}


def joint_form(laws: Sequence[Law], xs: Sequence[Array]) -> Form | None:
    """`laws` hold no evidence. The quantities are one draw of one law, or a mean and the scale of its spread."""
    if (whole := _row(laws, xs)) is not None:
        return form_of(whole.distribution) if whole.value.dims else None
    if len(xs) != 2:
        return None
    first, second = (_row(laws, [x]) for x in xs)
    if first is None or second is None:
        return None
    return _pair(first, second) or _pair(second, first)


def _row(laws: Sequence[Law], xs: Sequence[Array]) -> Law | None:
    """The row of a law whose value is exactly these elements, in this order."""
    wanted = []
    for x in xs:
        if not isinstance(x.expr, Take) or not isinstance(x.expr.position, Constant):
            return None
        positions = np.broadcast_to(align(x.expr.position.positions, x.expr.axes, x.dims), x.shape)
        wanted.append((x.expr.source, positions.ravel()))
    sources = [source for source, positions in wanted for _ in positions]
    elements = np.concatenate([positions for _, positions in wanted])
    for law in laws:
        if set(law.variables) == set(sources) and np.prod(law.value.shape) == len(elements):
            matches = np.ones(law.plate.size, np.bool_)
            for variable, slots in law.slots.items():
                own = np.where([source is variable for source in sources], elements, -1)
                matches &= np.all(slots.reshape(law.plate.size, -1) == own, axis=1)
            if matches.any():
                return law.restrict(np.flatnonzero(matches))
    return None


def _pair(location: Law, scale: Law) -> Form | None:
    normal, form = location.distribution, form_of(scale.distribution)
    if form is None or form.family not in _PAIRS or not isinstance(normal, Family):
        return None
    family, expected, argument, power = _PAIRS[form.family]
    if normal.name != expected or (mean := known(normal.array("mean"))) is None:
        return None
    if location.value.shape * 2 != scale.value.shape:
        return None
    spread = factor(at(normal.array(argument), *scale.value.dims), location.parents, location.parents)
    multiple = number(spread.coefficient)
    if multiple is None or spread.powers != ((scale.value.expr, power),):
        return None
    return Form(family, {"mean": np.array(mean)[()], "count": multiple ** (-1 / abs(power)), **form.parameters})
