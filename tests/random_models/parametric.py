"""Models of one or two parameters, and of groups that share one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from random_models.cases import Case, Near, Query, between, literal, pick, rounded, some, units, with_gaps
from random_models.laws import FAMILIES, Law, any_law, chance_prior, positive_prior, real_prior
from random_models.worlds import Quantity, grid, linear_gaussian, questions
from scipy import special

METHODS = ("conjugate", "quadrature", "forward", "nuts", "gibbs")
OBSERVABLE = [name for name in FAMILIES if name != "Uniform"]


class Link(NamedTuple):
    text: str
    apply: Callable
    undo: Callable


SAME = Link("{}", lambda x: x, lambda x: x)
EXP = Link("exp({})", np.exp, np.log)
LOGISTIC = Link("inv_logit({})", special.expit, special.logit)
ROOT = Link("sqrt({})", np.sqrt, np.square)
PRECISION = Link("(1 / sqrt({}))", lambda x: x**-0.5, lambda x: x**-2.0)
# For a likelihood, the parameters that may be unknown together: position, link and family of the prior.
CONJUGATE = [
    *(
        (name, [(at, SAME, "Beta")])
        for name, at in [("Bernoulli", 0), ("Binomial", 1), ("Geometric", 0), ("NegativeBinomial", 1)]
    ),
    *(
        (name, [(at, SAME, "Gamma")])
        for name, at in [("Poisson", 0), ("Exponential", 0), ("Gamma", 1), ("Pareto", 0), ("InverseGamma", 1)]
    ),
    *(
        (name, unknowns)
        for name in ("Normal", "LogNormal")
        for unknowns in ([(0, SAME, "Normal")], [(1, ROOT, "InverseGamma")], [(1, PRECISION, "Gamma")])
    ),
    ("Laplace", [(1, SAME, "InverseGamma")]),
    ("HalfNormal", [(0, ROOT, "InverseGamma")]),
]


def _prior(rng, role, value, link, unit, name=None):
    if link in (EXP, LOGISTIC):
        prior = Law("Normal", (rounded(link.undo(value) + rng.normal() / 2), between(rng, 0.3, 2)))
    elif role in ("location", "log"):
        prior = real_prior(rng, value, unit if role == "location" else 0.03, name)
    else:
        prior = chance_prior(rng) if role == "chance" else positive_prior(rng, link.undo(value), name)
    return prior.cut_short(rng) if rng.random() < 0.15 else prior


def conjugate(rng):
    name, unknowns = pick(rng, CONJUGATE)
    return _fitted(rng, name, unknowns, pick(rng, [1, 4, 4, 30]), "plain")


def nonconjugate(rng):
    name = pick(rng, ["Normal"] * 3 + OBSERVABLE)
    roles = FAMILIES[name].roles.split()
    free = [at for at, role in enumerate(roles) if role not in ("trials", "few", "fixed")]
    links = {"location": [SAME], "log": [SAME], "chance": [SAME, LOGISTIC], "scale": [SAME, EXP, ROOT, PRECISION]}
    chosen = sorted(some(rng, free, pick(rng, [1] * 4 + [2])))
    unknowns = [(at, pick(rng, links.get(roles[at], [SAME, SAME, EXP])), None) for at in chosen]
    return _fitted(rng, name, unknowns, 4, pick(rng, ["plain"] * 4 + ["truncated", "censored", "mixed"]))


def _fitted(rng, name, unknowns, rows, form):
    unit, origin = units(rng)
    truth, roles = any_law(rng, [name], unit, origin), FAMILIES[name].roles.split()
    truth = truth.cut_short(rng) if form == "truncated" else truth
    priors = [_prior(rng, roles[at], truth.parameters[at], link, unit, family) for at, link, family in unknowns]
    y, other, share = truth.draw(rng, rows), any_law(rng, [name], unit, origin), rounded(rng.uniform(0.1, 0.9))
    cuts, censored = truth.draw(rng, 5), (np.arange(rows) % 3 == 1) & (form == "censored")
    y = y if form == "censored" else with_gaps(rng, y)
    names, texts = ["$a", "$b"][: len(unknowns)], list(map(literal, truth.parameters))
    for (at, link, _), own in zip(unknowns, names, strict=True):
        texts[at] = link.text.format(own)

    def law(*values):
        parameters = list(truth.parameters)
        for (at, link, _), value in zip(unknowns, values, strict=True):
            parameters[at] = link.apply(value)
        return truth._replace(parameters=tuple(parameters))

    def log_density(*values):
        terms = law(*values).log_density(y[~np.isnan(y) & ~censored, None])
        if form == "mixed":
            terms = np.logaddexp(np.log(share) + terms, np.log1p(-share) + other.log_density(y[~np.isnan(y), None]))
        total = terms.sum(0) + sum(prior.log_density(x) for prior, x in zip(priors, values, strict=True))
        if form == "censored":
            total += np.log(law(*values).call("sf", y[censored, None] - truth.discrete)).sum(0)
        return total

    likelihood = truth.text(texts)
    if form == "censored":
        likelihood = f"Censored({likelihood}, right = {literal(censored)} == 1)"
    elif form == "mixed":
        likelihood = f"Mixture([{share}, 1 - {share}], [{likelihood}, {other.text()}])"
    statements = [f"prior {own} ~ {prior.text()}" for own, prior in zip(names, priors, strict=True)]
    data = literal(y)
    if (name, form) == ("Normal", "plain") and rows > 1 and not np.isnan(y).any():
        data = f"«{data}¦summary(n = {rows}, mean = {literal(y.mean())}, var = {literal(y.var(ddof=1))})»"
    statements += [f"data $y = {data}", f"likelihood $y ~ {likelihood}"]
    # A mixture's likelihood has a spike at each datum.
    marks = np.add.outer(y[~np.isnan(y)], unit * np.linspace(-6, 6, 13) if form == "mixed" else [0]).ravel()
    kinks = [
        marks if roles[at] == "location" and (name == "Laplace" or form == "mixed") else () for at, _, _ in unknowns
    ]
    worlds, values, edges = grid(log_density, [prior.line(own) for prior, own in zip(priors, kinks, strict=True)])
    quantities = _functions(rng, names, values, edges, lambda x: log_density(x) - worlds.log_evidence)
    if form != "mixed" and name not in ("Laplace", "BetaBinomial"):
        quantities.append(law(*values).quantity("predictive($y)", cuts))
        if name == "LogNormal" and unknowns[-1][0] == 1:  # its moments may outgrow the prior of its spread
            quantities[-1] = quantities[-1]._replace(beyond=(np.nan, np.nan))
    return finished(rng, statements, worlds, quantities)


def _functions(rng, names, values, edges, log_posterior):
    """The parameters, and some functions of them."""
    quantities = [Quantity(*parts[:2], cuts=parts[2]) for parts in zip(names, values, edges, strict=True)]
    for x in list(quantities):
        size = rounded(np.abs(x.cuts[len(x.cuts) // 2]) + np.ptp(x.cuts[len(x.cuts) // 2 :][:4]))
        options = [("3 - {} / " + literal(size), lambda v, size=size: 3 - v / size)]
        options += [(f"exp({{}} / {literal(size)})", lambda v, size=size: np.exp(v / size))]
        if x.cuts.min() > 0:
            options += [("log({})", np.log), ("1 / {}", np.reciprocal), ("sqrt({})", np.sqrt), ("{}^2", np.square)]
        text, function = pick(rng, options)
        quantities += [x, Quantity(text.format(x.text), function(x.mean), cuts=function(x.cuts))]
        if text.startswith(("exp", "1 /")):
            rising = text.startswith("exp")
            steps = size * np.geomspace(1e-3, 1e12, 200) if rising else x.cuts.min() * np.geomspace(1e-200, 1, 200)
            far = steps + rising * x.cuts.max()
            shares = log_posterior(far) + np.log(steps) if len(names) == 1 else np.nan
            beyond = [np.max(shares + k * (far / size if rising else -np.log(far))) for k in (1, 2)]
            pole = not rising and len(names) == 1 and np.diff(shares - np.log(far))[0] < 1e-6
            quantities[-1] = quantities[-1]._replace(beyond=[np.nan] * 2 if pole else beyond)
    if len(names) == 2:
        quantities.append(Quantity(" * ".join(names), values[0] * values[1], cuts=[]))
    return quantities


def finished(rng, statements, worlds, quantities, methods=METHODS):
    """Perhaps with an event about the first quantity as more evidence."""
    x = quantities[0]
    if rng.random() < 0.2 and x.cdf is None and (cut := worlds.cut(rng, x)) is not None:
        sign, holds = pick(rng, [("<=", x.mean <= cut), (">", x.mean > cut)])
        statements, worlds = [*statements, f"observe {x.text} {sign} {literal(cut)}"], worlds.given(holds)
        quantities = [own._replace(beyond=(np.nan, own.beyond[1])) for own in quantities]  # it may cut off a tail
    queries = questions(rng, worlds, quantities)
    if rng.random() < 0.4:
        queries.append(Query("log_evidence()", Near(worlds.log_evidence, 1)))
    return Case(statements, queries, methods)


def forward(rng):
    """No data: a parameter, a variable that depends on it, and functions of the two."""
    unit, origin = units(rng)
    child = any_law(rng, [name for name in OBSERVABLE if name != "BetaBinomial"], unit, origin)
    roles = FAMILIES[child.name].roles.split()
    at = pick(rng, [at for at, role in enumerate(roles) if role not in ("trials", "few", "fixed")])
    prior = _prior(rng, roles[at], child.parameters[at], SAME, unit)
    cuts, texts = child.draw(rng, 5), list(map(literal, child.parameters))
    kinks = cuts if child.name == "Laplace" and at == 0 else ()
    worlds, values, edges = grid(prior.log_density, [prior.line(kinks)])
    texts[at] = "$a"
    child = child._replace(parameters=(*child.parameters[:at], values[0], *child.parameters[at + 1 :]))
    x = child.quantity("$x", cuts)
    # Under a prior much wider than the child, the child's cdf is too sharp for the grid.
    sharp = np.abs(np.diff(child.cdf(cuts[:, None]))).max() > 0.1
    quantities = [
        *_functions(rng, ["$a"], values, edges, prior.log_density),
        *[x._replace(cuts=[]) if sharp else x] * 3,
    ]
    return finished(rng, [f"prior $a ~ {prior.text()}", f"node $x ~ {child.text(texts)}"], worlds, quantities)


def hierarchical(rng):
    return pick(rng, [_normal_groups, _normal_groups, _counted_groups, _regression])(rng)


def _normal_groups(rng):
    unit, origin = units(rng)
    groups, width, noise = 3, rounded(unit * between(rng, 1, 100)), rounded(unit * between(rng, 0.2, 3))
    group = np.array(pick(rng, [[1, 2, 3], [1, 1, 2, 3, 3, 3], [2, 1, 2, 1, 1, 2]]))
    y = with_gaps(rng, origin + unit * rng.normal(size=groups)[group - 1] + noise * rng.normal(size=len(group)))
    priors = [positive_prior(rng, unit), positive_prior(rng, noise)][: pick(rng, [1] * 14 + [2])]
    seen = np.flatnonzero(~np.isnan(y))

    def posterior(tau, sigma=noise):
        equations = [(origin, {}, width), *[(0, {0: 1}, tau)] * groups, *((0, {own: 1}, sigma) for own in group[seen])]
        return linear_gaussian(equations, len(tau)).observed(1 + groups + np.arange(len(seen)), y[seen])

    def log_density(*values):
        return posterior(*values)[1] + sum(prior.log_density(x) for prior, x in zip(priors, values, strict=True))

    worlds, values, edges = grid(log_density, [prior.line() for prior in priors])
    normal, names, given = Law("Normal", ()), ["$tau", "$sigma"][: len(priors)], posterior(*values)[0]
    statements = [
        *(f"prior {name} ~ {prior.text()}" for name, prior in zip(names, priors, strict=True)),
        f"prior $mu ~ {Law('Normal', (origin, width)).text()}",
        f"data $y = {literal(y)}",
        f"data $g = {literal(group)}",
        f"likelihood $y ~ {normal.text(['$theta[$g]', (*names, literal(noise))[1]])}",
    ]
    if rng.random() < 0.7:
        statements.append(f"prior $theta[$j in 1..{groups}] ~ {normal.text(['$mu', '$tau'])}")
    else:
        statements.append(f"prior $z[$j in 1..{groups}] ~ Normal(0, sd = 1)")
        statements.append(f"let $theta[$j in 1..{groups}] = $mu + $tau * $z[$j]")
    quantities = [Quantity(*parts[:2], cuts=parts[2]) for parts in zip(names, values, edges, strict=True)]
    quantities += [given.quantity("$mu", {0: 1}), given.quantity("$theta[1] - $theta[3]", {1: 1, 3: -1})]
    quantities += [given.quantity(f"$theta[{j}]", {j: 1}) for j in (1, 3)]
    return finished(rng, statements, worlds, quantities)


def _counted_groups(rng):
    """Gamma rates of Poisson counts, or Beta chances of Binomial ones, with one unknown hyperparameter."""
    first, second, sizes = between(rng, 0.8, 10), between(rng, 0.8, 10), rng.integers(1, pick(rng, [10, 1000]), 3)
    rates, prior, at = rng.random() < 0.5, positive_prior(rng, 3.0), rng.integers(2)
    effect = Law("Gamma" if rates else "Beta", (first, second))
    y = rng.poisson(sizes * effect.draw(rng, 3)) if rates else rng.binomial(sizes, effect.draw(rng, 3))

    def parameters(x):
        return (first, x) if at else (x, second)

    def log_density(x):
        (a, b), n, k = parameters(x), sizes[:, None], y[:, None]
        if rates:
            own = special.xlog1py(-a, n / b) + special.xlog1py(-k, b / n) - special.gammaln(k + 1)
        else:
            own = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
            own = own + _log_rising(b, n - k) - _log_rising(a + b, n)
        return (own + _log_rising(a, k)).sum(0) + prior.log_density(x)

    worlds, (x,), (edges,) = grid(log_density, [prior.line()])
    a, b = parameters(x)
    statements = [
        f"prior $h ~ {prior.text()}",
        f"prior $theta[$j in 1..3] ~ {effect.text([literal(first), '$h'] if at else ['$h', literal(second)])}",
        f"data $y = {literal(y)}",
        f"data $n = {literal(sizes)}",
        f"likelihood $y ~ {Law('Poisson', ()).text(['$n * $theta']) if rates else 'Binomial($n, $theta)'}",
    ]
    quantities = [Quantity("$h", x, cuts=edges)]
    for j in (0, 2):
        own = effect._replace(parameters=(a + y[j], b + sizes[j] - (0 if rates else y[j])))
        quantities.append(own.quantity(f"$theta[{j + 1}]", None)._replace(continuous=True))
    return finished(rng, statements, worlds, quantities)


def _log_rising(a, k):
    """log(a (a + 1) ... (a + k - 1)), which a difference of log-gammas loses for large a."""
    return np.where(k == 0, 0, special.gammaln(np.maximum(k, 1)) - special.betaln(a, np.maximum(k, 1)))


def _regression(rng):
    """A line with unknown noise, whose coefficients' prior may scale with it."""
    unit, origin = units(rng)
    step, start = units(rng)
    x = np.array([start + rounded(step * z) for z in rng.normal(size=6)])
    y = with_gaps(rng, origin + unit * (rng.normal() * (x - start) / step + rng.normal(size=6)))
    scaled, seen = rng.random() < 0.5, np.flatnonzero(~np.isnan(y))
    prior = positive_prior(rng, unit**2, "InverseGamma" if scaled else None)
    widths = [rounded(between(rng, 1, 100) * size) for size in (1 + abs(start / step), 1 / step)]

    def posterior(variance):
        size = np.sqrt(variance) if scaled else unit
        equations = [(origin, {}, widths[0] * size), (0, {}, widths[1] * size)]
        equations += [(0, {0: 1, 1: own}, np.sqrt(variance)) for own in x[seen]]
        return linear_gaussian(equations, len(variance)).observed(2 + np.arange(len(seen)), y[seen])

    worlds, (variance,), (edges,) = grid(lambda v: posterior(v)[1] + prior.log_density(v), [prior.line()])
    normal, size, given = Law("Normal", ()), "sqrt($v)" if scaled else literal(unit), posterior(variance)[0]
    statements = [
        f"prior $v ~ {prior.text()}",
        f"prior $a ~ {normal.text([literal(origin), f'{literal(widths[0])} * {size}'])}",
        f"prior $b ~ {normal.text(['0', f'{literal(widths[1])} * {size}'])}",
        f"data $x = {literal(x)}",
        f"data $y = {literal(y)}",
        "likelihood $y ~ Normal(«$a + $b * $x¦$x * $b + $a¦$a - (0 - $x) * $b», «var = $v¦sd = sqrt($v)»)",
    ]
    quantities = [Quantity("$v", variance, cuts=edges), given.quantity("$a", {0: 1}), given.quantity("$b", {1: 1})]
    quantities.append(given.quantity(f"$a + $b * {literal(x[0])}", {0: 1, 1: x[0]}))
    return finished(rng, statements, worlds, quantities)
