"""A random model's text, its queries, and their true answers.

In the text `$name` is a name that may be changed, and `«a¦b»` is a choice of spellings that mean the same.
"""

import re
from typing import Any, NamedTuple

import numpy as np


class Unsure(Exception):
    """The oracle cannot vouch for this model, so another is drawn."""


class Near(NamedTuple):
    """A true value. An exact answer may miss it by a millionth of it, or of `scale` if that is more."""

    value: float
    scale: float = 0.0
    probability: bool = False


class AtLeast(NamedTuple):
    """A moment whose integral is still growing where the oracle stops."""

    value: float


class Query(NamedTuple):
    """`truth` has the shape of the answer, less any keys that are not checked. None stands for NA."""

    text: str
    truth: Any


class Case(NamedTuple):
    statements: list[str]
    queries: list[Query]
    methods: tuple[str, ...]

    def written(self, rng=None):
        """The model, its queries and its names: plainly, or with `rng` renamed, reordered and respelled."""
        texts = [*self.statements, *(query.text for query in self.queries)]
        names = sorted({name for text in texts for name in re.findall(r"\$(\w+)", text)})
        new = dict(zip(names, names, strict=True))
        if rng:
            new = {
                name: f"{pick(rng, 'vμÄ')}_{at}" for name, at in zip(names, rng.permutation(len(names)), strict=True)
            }
        texts = [re.sub(r"\$(\w+)", lambda found: new[found[1]], text) for text in texts]
        texts = [re.sub("«(.*?)»", lambda found: _spelling(found[1], rng), text) for text in texts]
        statements, queries = texts[: len(self.statements)], texts[len(self.statements) :]
        return "\n".join(rng.permutation(statements) if rng else statements), queries, new


def _spelling(choices, rng):
    return pick(rng, choices.split("¦")) if rng else choices.split("¦")[0]


def pick(rng, options):
    return options[rng.integers(len(options))]


def some(rng, options, count):
    return [options[at] for at in rng.permutation(len(options))[:count]]


def rounded(x, digits=3):
    return float(f"{x:.{digits}g}")


def between(rng, low, high):
    """Uniform in logs."""
    return rounded(np.exp(rng.uniform(np.log(low), np.log(high))))


def units(rng):
    """A unit of measurement and an origin, which are often far from 1 and 0."""
    unit = pick(rng, [1.0, 1.0, 10.0 ** rng.integers(-7, 8)])
    return unit, rounded(unit * pick(rng, [0, 0, rng.normal() * 5, rng.normal() * 1e4]))


def literal(x):
    """A number or an array as source text. NaN is a gap."""
    if np.ndim(x):
        return f"[{', '.join(map(literal, x))}]"
    return "NA" if np.isnan(x) else repr(float(x)).removesuffix(".0")


def with_gaps(rng, values):
    """Sometimes with gaps, though never all gaps."""
    gaps = rng.random(len(values)) < pick(rng, [0, 0, 0.3])
    gaps[rng.integers(len(values))] = False
    return np.where(gaps, np.nan, values)


def chance(p, scale=0.0):
    return Near(float(p), scale, probability=True)
