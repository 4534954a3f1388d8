"""Jobs on statistical models: closed forms, quadrature, sampling, chains, and what is made of their answers."""

import numpy as np
from jobs import Job, job

REGRESSION = """
prior a, b, c, s2 ~ Jeffreys()
likelihood d.y ~ Normal(a + b * d.x + c * d.w, var = s2)
"""
HIERARCHY = """
prior mu, b ~ Normal(0, sd = 5)
prior tau, sigma ~ HalfNormal(sd = 2)
prior a[g in levels(d.group)] ~ Normal(mu, sd = tau)
likelihood d.y ~ Normal(a[d.group] + b * d.x, sd = sigma)
"""
LOGISTIC = """
prior a, b, c ~ Normal(0, sd = 5)
likelihood d.hit ~ Bernoulli(logit = a + b * d.x + c * d.w)
"""
HIDDEN_CHAIN = """
let T = length(d.y)
node Z[t in 1..T]: {calm, wild}
table Z[1] { 0.5, 0.5 }
table Z[t in 2..T] | Z[t - 1] { calm: stay, 1 - stay; wild: 0.2, 0.8 }
likelihood d.y[t in 1..T] ~ Normal(if Z[t] == calm then 0 else level, sd = 1)
"""
LOCAL_LEVEL = """
let T = length(d.y)
node x[1] ~ Normal(0, sd = 10)
node x[t in 2..T] ~ Normal(x[t - 1], sd = q)
likelihood d.y ~ Normal(x, sd = r)
"""


def on(columns, text, ending="csv", **more):
    return Job(f'data d = "d.{ending}"\n{text}', {f"d.{ending}": columns}, **more)


def survey(n, rng):
    """About ten rows to a group."""
    group, (x, w) = rng.integers(n // 10, size=n), rng.normal(size=(2, n))
    mean = rng.normal(size=n // 10)[group] + 0.7 * x - 0.3 * w
    return {
        "group": np.char.add("g", group.astype(str)),
        "x": x.round(4),
        "w": w.round(4),
        "y": rng.normal(mean).round(4),
        "hit": (rng.logistic(mean) > 0).astype(int),
        "count": rng.poisson(np.exp(mean / 2)),
    }


def regimes(n, rng):
    wild = np.repeat(np.arange(n) % 2, rng.geometric(0.15, n))[:n]
    return {"y": np.where(rng.random(n) < 0.02, np.nan, rng.normal(3 * wild)).round(4)}


def walk(n, rng):
    return {"y": np.where(rng.random(n) < 0.02, np.nan, rng.normal(rng.normal(0, 0.3, n).cumsum())).round(4)}


def surveyed(name, size, text, ending="csv", **more):
    def make(n, rng):
        return on(survey(n, rng), text, ending, **more)

    make.__name__ = name.replace(" ", "_")
    job(name, size, "rows")(make)


surveyed("conjugate regression", 100_000, REGRESSION + "query posterior(a, b, c, s2)")
surveyed("conjugate regression from Parquet", 100_000, REGRESSION + "query posterior(b)", "parquet")
surveyed("exact predictions", 1_000, REGRESSION + "query interval(predictive(d.y), 0.9)")
surveyed(
    "conjugate groups",
    2_000,
    "prior r[g in levels(d.group)] ~ Gamma(1, rate = 1)\nlikelihood d.count ~ Poisson(r[d.group])\nquery posterior(r)",
)
surveyed(
    "evidence and LOO",
    500,
    "prior m ~ Normal(0, sd = 3)\nlikelihood d.y ~ Normal(m + d.x, sd = 1.5)\nquery log_evidence(); query loo()",
)
surveyed("estimators", 100_000, "query estimate(Gamma, exp(d.y)); query estimate(NegativeBinomial, d.count)")
surveyed(
    "quadrature",
    1_000,
    "prior m ~ Cauchy(0, scale = 2)\nprior s ~ HalfNormal(sd = 3)\nlikelihood d.y ~ StudentT(4, m, scale = s)\n"
    "query posterior(m); query P(s > 1)",
)
surveyed("logistic regression", 2_000, LOGISTIC + "query posterior(a, b, c)")
surveyed("maximum likelihood", 20_000, LOGISTIC + "query mle()")
surveyed("variational inference", 2_000, LOGISTIC + "query posterior(b) with method = variational")
surveyed("sampled evidence and LOO", 500, LOGISTIC + "query log_evidence(); query loo()")
surveyed("sampled predictions", 500, LOGISTIC + "query E(predictive(d.hit))")
surveyed("prior sensitivity", 500, LOGISTIC + "query sensitivity(E(b))")
surveyed("hierarchical regression", 500, HIERARCHY + "query posterior()")
surveyed(
    "hierarchical counts",
    500,
    "prior mu, b ~ Normal(0, sd = 2)\nprior tau ~ HalfNormal(sd = 1)\n"
    "prior a[g in levels(d.group)] ~ Normal(mu, sd = tau)\n"
    "likelihood d.count ~ Poisson(log_rate = a[d.group] + b * d.x)\nquery posterior(b, tau)",
)
surveyed(
    "Gibbs",
    500,
    "prior mu ~ Normal(0, sd = 5)\nprior t2, s2 ~ InverseGamma(2, scale = 2)\n"
    "prior a[g in levels(d.group)] ~ Normal(mu, var = t2)\nlikelihood d.y ~ Normal(a[d.group], var = s2)\n"
    "query posterior(mu) with method = gibbs",
)
surveyed(
    "draws to a file",
    500,
    HIERARCHY,
    options=["--draws", "draws.nc"],
    call=lambda model, folder: model.draws().to_netcdf(folder / "draws.nc"),
)


@job("mixture", 500, "rows")
def mixture(n, rng):
    return on(
        {"y": rng.normal(4 * rng.integers(3, size=n))},
        "prior w ~ Dirichlet([2, 2, 2])\nprior mu[k in 1..3] ~ Ordered(Normal(4, sd = 5))\n"
        "node z[i in 1..length(d.y)] ~ Categorical(w)\nlikelihood d.y ~ Normal(mu[z], sd = 1)\n"
        "query posterior(mu); query P(z == 1)",
    )


@job("censored survival", 500, "rows")
def survival(n, rng):
    x = rng.normal(size=n)
    time = rng.weibull(1.5, n) * np.exp(0.5 * x)
    return on(
        {"x": x, "time": time.clip(max=1.5), "alive": time > 1.5},
        "prior a, b ~ Normal(0, sd = 2)\nprior k ~ Gamma(2, rate = 1)\n"
        "likelihood d.time ~ Censored(Weibull(k, scale = exp(a + b * d.x)), right = d.alive)\nquery posterior(b, k)",
    )


@job("simulated sum", 100, "risks")
def simulated_sum(n, rng):
    return on(
        {"chance": rng.uniform(0.01, 0.2, n), "size": rng.uniform(1, 3, n)},
        "node Hit[i in 1..length(d.size)]: bool ~ Bernoulli(d.chance[i])\n"
        "node Loss[i in 1..length(d.size)] ~ LogNormal(d.size[i], sdlog = 0.5)\n"
        "query E(sum(Hit * Loss)); query quantile(sum(Hit * Loss), 0.95)",
    )


@job("recursive constants", 5_000, "steps")
def recursion(n, rng):
    return on(
        walk(n, rng) | {"y": rng.normal(size=n)},
        "let s[1] = 0\nlet s[t in 2..length(d.y)] = 0.9 * s[t - 1] + 0.1 * d.y[t]\nquery max(s)",
    )


@job("elicitation", 30, "trials")
def elicitation(n, rng):
    return Job(
        f"elicit a, b where E(p) = 0.1, P(predictive(k) > {n // 4}) = 0.05\nprior p ~ Beta(a, b)\ndata k = 4\n"
        f"likelihood k ~ Binomial({n}, p)\nquery posterior(p)"
    )


def over_time(name, size, series, text):
    def make(n, rng):
        return on(series(n, rng), text)

    make.__name__ = name.replace(" ", "_")
    job(name, size, "steps")(make)


KNOWN_CHAIN, KNOWN_LEVEL = "let stay = 0.9; let level = 3" + HIDDEN_CHAIN, "let q = 0.3; let r = 1" + LOCAL_LEVEL
over_time("hidden chain, smoothed", 10_000, regimes, KNOWN_CHAIN + "query posterior(Z); query map(Z)")
over_time("hidden chain, filtered", 10_000, regimes, KNOWN_CHAIN + "query filter(Z); query log_evidence()")
over_time("hidden chain, drawn", 1_000, regimes, KNOWN_CHAIN + "query sample(20)")
over_time(
    "hidden chain, unknown parameters",
    300,
    regimes,
    "prior stay ~ Beta(4, 1); prior level ~ Normal(3, sd = 1)" + HIDDEN_CHAIN + "query posterior(stay, level)",
)
over_time("local level, smoothed", 10_000, walk, KNOWN_LEVEL + "query posterior(x)")
over_time("local level, filtered", 10_000, walk, KNOWN_LEVEL + "query filter(x); query log_evidence()")
over_time("local level, fitted", 2_000, walk, "prior q, r ~ HalfNormal(sd = 2)" + LOCAL_LEVEL + "query mle()")
over_time("local level, sampled", 300, walk, "prior q, r ~ HalfNormal(sd = 2)" + LOCAL_LEVEL + "query E(q); query E(x)")


@job("Baum-Welch", 5_000, "steps")
def baum_welch(n, rng):
    return on(
        {"y": np.digitize(np.nan_to_num(regimes(n, rng)["y"]), [0.5, 2.5]) + 1},
        "let T = length(d.y)\nnode Z[t in 1..T]: {a, b}\nnode Y[t in 1..T]: 1..3\nedge Z[t - 1] -> Z[t in 2..T]\n"
        "edge Z[t] -> Y[t in 1..T]\nobserve Y = d.y\nlearn tables\nquery P(Z[T])",
    )


@job("factor analysis", 300, "rows")
def factor_analysis(n, rng):
    scores = rng.normal(size=(n, 1)) * rng.uniform(0.5, 2, 6) + rng.normal(size=(n, 6))
    return Job(
        'data d = "d.json"\nprior w[j in 1..6] ~ Normal(0, sd = 5)\nprior noise[j in 1..6] ~ Exponential(rate = 1)\n'
        f"node f[i in 1..{n}] ~ Normal(0, sd = 1)\n"
        f"likelihood d.y[i in 1..{n}, j in 1..6] ~ Normal(w[j] * f[i], var = noise[j])\nquery mle()",
        {"d.json": f'{{"y": {scores.round(4).tolist()}}}'},
    )
