"""Hidden Markov and linear state-space models, with known numbers or one unknown."""

import numpy as np
from random_models.cases import Case, Near, Query, Unsure, between, literal, pick, rounded, some, units, with_gaps
from random_models.laws import Law, chance_prior, positive_prior
from random_models.networks import EXACT_ON_NETWORKS, probabilities
from random_models.parametric import finished
from random_models.worlds import Quantity, Worlds, grid, linear_gaussian
from scipy import special


def _passes(start, moves, evidence, add=np.logaddexp.reduce):
    """Forward and backward messages in logs, with axes for time, world and state."""
    forward, backward = [start + evidence[0] + np.zeros(moves.shape[:2])], [np.zeros(moves.shape[:2])]
    for ahead, behind in zip(evidence[1:], evidence[:0:-1], strict=True):
        forward.append(add(forward[-1][:, :, None] + moves, 1) + ahead)
        backward.append(add(moves + (backward[-1] + behind)[:, None], 2))
    return np.array(forward), np.array(backward[::-1])


def _emissions(rng, size, path, harsh):
    """Statements that observe a path, and the log likelihood of each state at each step."""
    kind, (unit, origin), steps = pick(rng, ["table", "Normal", "Poisson"]), units(rng), len(path)
    if kind == "table":
        table = np.array([probabilities(rng, 3, harsh) for _ in range(size)])
        y = with_gaps(rng, 1.0 + (rng.random((steps, 1)) > table.cumsum(1)[path, :2]).sum(1))
        rows = "; ".join(f"{state + 1}: {literal(row)[1:-1]}" for state, row in enumerate(table))
        statements = [f"node $Y[$t in 1..{steps}]: 1..3", f"table $Y[$t in 1..{steps}] | $Z[$t] {{ {rows} }}"]
        statements.append(f"observe $Y = {literal(y)}")
        terms = np.log(table.T[np.nan_to_num(y, nan=1).astype(int) - 1])
    else:
        levels = np.array([between(rng, 0.5, 20) for _ in range(size)])
        levels, rest = (
            (origin + unit * levels, (rounded(unit * between(rng, 1, 5)),)) if kind == "Normal" else (levels, ())
        )
        law = Law(kind, (levels, *rest))
        y = with_gaps(rng, Law(kind, (levels[path], *rest)).call("ppf", rng.uniform(0.001, 0.999, steps)))
        statements = [f"let $level = {literal(levels)}", f"data $y = {literal(y)}"]
        statements.append(f"likelihood $y[$t in 1..{steps}] ~ {law.text(['$level[$Z[$t]]', *map(literal, rest)])}")
        terms = law.log_density(y[:, None])
    return statements, np.where(np.isnan(y)[:, None], 0, terms)


def hidden_markov(rng):
    unknown = rng.random() < 0.05
    size, steps = (2, 6) if unknown else (rng.integers(2, 5), pick(rng, [2, 3, 6, 6, 6, 25, 25, 520]))
    harsh = rng.random() < 0.4
    start, *moves = (probabilities(rng, size, harsh) for _ in range(size + 1))
    path = [rng.choice(size, p=start)]
    for _ in range(steps - 1):
        path.append(rng.choice(size, p=moves[path[-1]]))
    statements, evidence = _emissions(rng, size, np.array(path), harsh)
    rows = ["$p, 1 - $p" if unknown and not at else literal(row)[1:-1] for at, row in enumerate(moves)]
    statements += [
        f"node $Z[$t in 1..{steps}]: 1..{size}",
        f"table $Z[1] {{ {literal(start)[1:-1]} }}",
        f"table $Z[$t in 2..{steps}] | $Z[$t - 1] {{ {'; '.join(f'{at + 1}: {row}' for at, row in enumerate(rows))} }}",
    ]
    t, state = rng.integers(steps), rng.integers(size)
    if unknown:
        prior = chance_prior(rng)

        def passes(p):
            table = np.stack([np.stack([p, 1 - p], 1), np.broadcast_to(moves[1], (len(p), 2))], 1)
            return _passes(np.log(start), np.log(table), evidence)

        worlds, (p,), (edges,) = grid(
            lambda p: special.logsumexp(passes(p)[0][-1], 1) + prior.log_density(p), [prior.line()]
        )
        case = finished(rng, [*statements, f"prior $p ~ {prior.text()}"], worlds, [Quantity("$p", p, cuts=edges)])
        if not case.statements[-1].startswith("observe"):
            smoothed = special.softmax(sum(passes(p))[t], 1)[:, state]
            case.queries.append(Query(f"P($Z[{t + 1}] = {state + 1})", worlds.chance(smoothed)))
        return case
    given, plain = "", rng.random() < 0.6
    if not plain:
        at, weights = rng.integers(steps), probabilities(rng, size, harsh)
        options = [(f"soft($Z[{at + 1}], {literal(weights)})", weights)]
        options += [(f"$Z[{at + 1}] {sign} 1", (np.arange(size) == 0) == (sign == "=")) for sign in ("=", "!=")]
        text, weights = pick(rng, options)
        given, evidence[at] = f" given {text}", evidence[at] + np.log(weights * 1.0)
    start, moves = np.log(start), np.log(moves)[None]
    forward, backward = (part[:, 0] for part in _passes(start, moves, evidence))
    if not np.isfinite(total := special.logsumexp(forward[-1])):
        raise Unsure

    def table(log_weights):
        return {str(at + 1): Worlds(log_weights).chance(np.arange(size) == at) for at in range(size)}

    best, u = _passes(start, moves, evidence, np.max)[0][-1].max(), max(t, 1)
    stays = np.exp(forward[u - 1] + np.diag(moves[0]) + evidence[u] + backward[u] - total).sum()
    queries = [
        Query(f"P($Z[{t + 1}]){given}", table(forward[t] + backward[t])),
        Query(f"P($Z[{u}] == $Z[{u + 1}]){given}", Near(stays, 1e-280, probability=True)),
        Query(f"log_evidence(){given}", Near(total, 1)),
        Query(f"map($Z){given}", {"log_probability": Near(best - total, 1)}),
        *[Query("filter($Z)", {f"$Z[{t + 1}]": table(forward[t])})] * plain,
    ]
    methods = (*EXACT_ON_NETWORKS[steps > 6 :], *("likelihood_weighting", "importance", "gibbs") * (steps <= 6))
    return Case(statements, [queries[0], *(queries[at] for at in 1 + rng.permutation(len(queries) - 1)[:2])], methods)


def state_space(rng):
    """An autoregression of order 1 or 2, seen through noise."""
    (unit, origin), unknown = units(rng), pick(rng, [None] * 14 + ["$q", "$r"])
    steps = pick(rng, [4, 14] if unknown else [3, 4, 14, 14, 40])
    slopes = pick(
        rng, [[1.0], [rounded(rng.uniform(-1, 1.05))], [rounded(rng.uniform(0, 1)), rounded(rng.uniform(-0.8, 0))]]
    )
    drift, gain = origin * (1 - sum(slopes)) + pick(rng, [0, rounded(unit * rng.normal())]), pick(rng, [1, -0.4])
    first, q, r = (rounded(unit * between(rng, *ends)) for ends in ((0.1, 1e4), (0.01, 3), (0.01, 3)))

    def joint(q=q, r=r):
        equations = [(origin, {}, first)] * len(slopes)
        equations += [
            (drift, {t - 1 - lag: slope for lag, slope in enumerate(slopes)}, q) for t in range(len(slopes), steps)
        ]
        return linear_gaussian([*equations, *((0, {t: gain}, r) for t in range(steps))], np.size(q + r))

    known = joint()
    y = with_gaps(rng, known.means[0, steps:] + known.loadings[0, steps:] @ rng.normal(size=2 * steps))
    seen, normal = np.flatnonzero(~np.isnan(y)), Law("Normal", ())
    mean = " + ".join([literal(drift), *(f"{slope} * $x[$t - {lag + 1}]" for lag, slope in enumerate(slopes))])
    statements = [
        f"node $x[$t in 1..{len(slopes)}] ~ {Law('Normal', (origin, first)).text()}",
        f"node $x[$t in {len(slopes) + 1}..{steps}] ~ {normal.text([mean, '$q'])}",
        f"data $y = {literal(y)}",
        f"likelihood $y[$t in 1..{steps}] ~ {normal.text([f'{gain} * $x[$t]', '$r'])}",
        *(f"let {name} = {literal(value)}" for name, value in (("$q", q), ("$r", r)) if name != unknown),
    ]
    if unknown:
        prior = positive_prior(rng, q if unknown == "$q" else r)
        statements.append(f"prior {unknown} ~ {prior.text()}")

        def posterior(x):
            return joint(**{unknown[1]: x}).observed(steps + seen, y[seen])

        worlds, (x,), (edges,) = grid(lambda x: posterior(x)[1] + prior.log_density(x), [prior.line()])
        given, quantities = posterior(x)[0], [Quantity(unknown, x, cuts=edges)]
    else:
        given, log_density = known.observed(steps + seen, y[seen])
        worlds, quantities = Worlds(log_density), []
    t, u = rng.permutation(steps)[:2]
    quantities += [given.quantity(f"$x[{at + 1}]", {at: 1}) for at in (t, u)]
    quantities.append(given.quantity(f"$x[{t + 1}] - $x[{u + 1}]", {t: 1, u: -1}))
    quantities += [given.quantity(f"$y[{at + 1}]", {steps + at: 1}) for at in np.flatnonzero(np.isnan(y))[:1]]
    case = finished(rng, statements, worlds, quantities, ("kalman", "gaussian", "nuts", *["conjugate"] * (steps <= 4)))
    if not unknown and t >= len(slopes):
        now = known.observed(steps + seen[seen <= t], y[seen[seen <= t]])[0].quantity("", {t: 1})
        sd = now.variance[0] ** 0.5
        case.queries.append(Query("filter($x)", {f"$x[{t + 1}]": {"mean": Near(now.mean[0], sd), "sd": Near(sd)}}))
    return case


def _covariance(rng, size, unit):
    root = rng.normal(size=(size, size + 1))
    return (root @ root.T + 0.1 * np.eye(size)).round(2) * unit**2


def tracking(rng):
    """A vector state, over enough steps for the filter to settle, by the textbook's filter and smoother."""
    (unit, _), steps = units(rng), pick(rng, [5, 60, 300, 700])
    size, width = pick(rng, [(2, 1), (2, 2), (3, 2), (4, 1), (9, 3)])
    move, view = rng.normal(size=(size, size)), rng.normal(size=(width, size)).round(2)
    move = (move * pick(rng, [0.5, 0.95, 0.99]) / np.abs(np.linalg.eigvals(move)).max()).round(3)
    start, noise = (_covariance(rng, size, unit * between(rng, *ends)) for ends in ((1, 30), (0.05, 2)))
    error, y = _covariance(rng, width, unit), unit * 3 * rng.normal(size=(steps, width)).round(2)
    y[rng.random((steps, pick(rng, [1, width]))) * np.ones(width) < pick(rng, [0, 0, 0.01, 0.3])] = np.nan
    mean, cov, ahead, filtered, total = np.zeros(size), start, [], [], 0.0
    for row, seen in zip(y, ~np.isnan(y), strict=True):
        ahead.append((mean, cov))
        gap, spread = row[seen] - view[seen] @ mean, (view @ cov @ view.T + error)[np.ix_(seen, seen)]
        gain = np.linalg.solve(spread, view[seen] @ cov).T
        total -= (gap @ np.linalg.solve(spread, gap) + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2
        kept = np.eye(size) - gain @ view[seen]
        filtered.append((mean + gain @ gap, kept @ cov @ kept.T + gain @ error[np.ix_(seen, seen)] @ gain.T))
        mean, cov = move @ filtered[-1][0], move @ filtered[-1][1] @ move.T + noise
    t, (i, j), (mean, cov) = rng.integers(steps - 1), rng.permutation(size)[:2], filtered[-1]
    for now in range(steps - 2, t - 1, -1):
        gain, later = np.linalg.solve(ahead[now + 1][1], move @ filtered[now][1]).T, cov
        mean = filtered[now][0] + gain @ (mean - ahead[now + 1][0])
        cov = filtered[now][1] + gain @ (cov - ahead[now + 1][1]) @ gain.T
    statements = [
        *(f"let {name} = {literal(matrix)}" for name, matrix in (("$A", move), ("$H", view), ("$Q", noise))),
        f"node $x[1] ~ MultivariateNormal(zeros({size}), cov = {literal(start)})",
        f"node $x[$t in 2..{steps}] ~ MultivariateNormal($A @ $x[$t - 1], cov = $Q)",
        f"data $y = {literal(y)}",
        f"likelihood $y[$t in 1..{steps}] ~ MultivariateNormal($H @ $x[$t], "
        f"«cov = {literal(error)}¦precision = {literal((np.linalg.inv(error) + np.linalg.inv(error).T) / 2)}»)",
    ]
    x, sd, now = f"$x[{t + 1}, {i + 1}]", cov[i, i] ** 0.5, filtered[t]
    queries = [
        Query("E($x)", {t: {i: Near(mean[i], sd)}}),
        Query("Var($x)", {t: {i: Near(sd**2)}}),
        Query(f"posterior({x})", {"mean": Near(mean[i], sd), "sd": Near(sd)}),
        Query(f"Cov({x}, $x[{t + 2}, {j + 1}])", Near((gain @ later)[i, j], sd * later[j, j] ** 0.5)),
        Query("log_evidence()", Near(total, 1)),
        *[Query("filter($x)", {x: {"mean": Near(now[0][i], sd), "sd": Near(now[1][i, i] ** 0.5)}})] * (steps <= 300),
    ]
    return Case(statements, some(rng, queries, 3), ("kalman",))
