"""Jobs on networks: inference, the graph, files, learning and decisions."""

import itertools

import numpy as np
from jobs import Job, job

import bayesrun

STATES = ["low", "mid", "high"]


def parents_of(n, rng):
    """Up to two of the six nodes before each, so that exact inference needs time in proportion to n."""
    return [sorted({int(p) for p in rng.integers(max(i - 6, 0), i, 2)}) if i else [] for i in range(n)]


def network(n, rng):
    lines = []
    for child, parents in enumerate(parents_of(n, rng)):
        rows = [
            ", ".join(given) + ": " * bool(given) + ", ".join(map(str, rng.dirichlet([1, 1, 1]).round(8)))
            for given in itertools.product(STATES, repeat=len(parents))
        ]
        given = " | " * bool(parents) + ", ".join(f"N{parent}" for parent in parents)
        lines += [f"node N{child}: {{low, mid, high}}", f"table N{child}{given} {{ {'; '.join(rows)} }}"]
    return "\n".join(lines) + "\n"


def findings(n, count=5):
    return "observe " + ", ".join(f"N{at} = high" for at in np.linspace(3, n - 1, count).astype(int)) + "\n"


def cases(text, count, rng, empty=0.0):
    drawn = bayesrun.loads(text).query(f"sample({count})").value
    return {name: np.where(rng.random(count) < empty, None, cells) for name, cells in drawn.items()}


def asking(name, size, query):
    def make(n, rng):
        return Job(network(n, rng) + findings(n) + "query " + query.format(middle=n // 2 + 1, last=n - 2))

    make.__name__ = name.replace(" ", "_")
    job(name, size, "nodes")(make)


asking("all marginals", 300, "posterior()")
asking("most probable explanation", 300, "mpe()")
asking("marginal map", 300, "map(N1, N{middle}, N{last})")
asking("intervention", 300, "P(N{last} | do(N5 = low), soft(N2, [0.2, 0.5, 0.9]))")
asking("likelihood weighting", 100, "posterior() with method = likelihood_weighting")
asking("adaptive importance", 100, "P(N{middle}) with method = importance")
asking("network Gibbs", 100, "P(N{middle}) with method = gibbs")
asking("loopy propagation", 100, "posterior() with method = loopy")
asking("mean field", 100, "posterior() with method = variational")
asking("sensitivity", 100, "sensitivity(P(N{middle} = low))")
asking("explanation", 100, "explain(P(N{middle} = low))")
asking(
    "graph queries", 300, "independent(N1, N{last} | N{middle}); query order(); query edges(); query ancestors(N{last})"
)
asking("adjustment", 100, "adjustment(N{middle}, N{last})")


@job("mutual information", 30, "nodes")
def mutual_information(n, rng):
    return Job(network(n, rng) + f"query mutual_information(N0, [{', '.join(f'N{at}' for at in range(1, n))}])")


@job("noisy-or", 100, "causes")
def noisy_or(n, rng):
    return Job(
        f"node C[i in 1..{n}]: bool ~ Bernoulli(0.01)\nlet s = {rng.random(n).round(3).tolist()}\n"
        "node F: bool ~ NoisyOr(C, s, leak = 0.01)\nquery posterior(C | F = true)"
    )


@job("Markov random field", 100, "rows of 6")
def random_field(n, rng):
    return Job(
        f"node S[i in 1..{n}, j in 1..6]: bool\n"
        f"factor S[i in 2..{n}, j in 1..6], S[i - 1, j] {{ true, true: 2; false, false: 2; *, *: 1 }}\n"
        f"factor S[i in 1..{n}, j in 2..6], S[i, j - 1] {{ true, true: 2; false, false: 2; *, *: 1 }}\n"
        "observe S[1, 1] = true\nquery P(S[3, 3]); query log_evidence()"
    )


@job("sampled rows to a file", 20_000, "rows")
def sampled_rows(n, rng):
    return Job(network(30, rng) + findings(30) + f"query sample({n})", options=["--output", "rows.csv"])


@job("scored rows", 20_000, "rows")
def scored_rows(n, rng):
    import pandas as pd

    text = network(30, rng)
    return Job(
        text + 'data rows = "rows.csv"\nquery P(N9) given each rows',
        {"rows.csv": cases(text, n, rng, empty=0.2)},
        ["--output", "scored.csv"],
        lambda model, folder: model.score("P(N9)", rows=pd.read_csv(folder / "rows.csv", engine="pyarrow")),
    )


@job("scored rows of a hybrid network", 1_000, "rows")
def scored_hybrid_rows(n, rng):
    return Job(
        "node K: {a, b, c} ~ Categorical([0.2, 0.3, 0.5])\nlet m = {a: 0, b: 1, c: 3}\nnode X ~ Normal(m[K], sd = 1)\n"
        'node Y ~ Normal(2 * X - m[K], sd = 2)\ndata rows = "rows.csv"\nquery P(K) given each rows',
        {"rows.csv": {"X": np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)), "Y": rng.normal(size=n)}},
    )


def converting(ending):
    def make(n, rng):
        model = bayesrun.loads(network(n, rng))
        return Job(
            f'import "net.{ending}"',
            {f"net.{ending}": model.save},
            ["--save", f"copy.{ending}"],
            lambda model, folder: model.save(folder / f"copy.{ending}"),
        )

    make.__name__ = f"{ending}_file"
    job(f"reading and writing .{ending}", 300, "nodes")(make)


for ending in ("bif", "xml", "net", "xdsl", "uai", "bayes"):
    converting(ending)


def learning(text, rows, query="edges()"):
    return Job(f'data cases = "cases.csv"\n{text}\nquery {query}', {"cases.csv": rows})


def edges(text):
    return "".join(f"edge {one} -> {other}\n" for one, other in bayesrun.loads(text).query("edges()").value)


@job("learned tables", 20_000, "rows")
def learned_tables(n, rng):
    text = network(30, rng)
    return learning(edges(text) + "learn nodes, tables from cases", cases(text, n, rng), "P(N9)")


@job("EM", 2_000, "rows")
def em(n, rng):
    text = network(30, rng)
    return learning(edges(text) + "learn nodes, tables from cases", cases(text, n, rng, empty=0.2), "P(N9)")


@job("error bars with gaps", 300, "rows")
def error_bars(n, rng):
    text = network(8, rng)
    query = "interval(P(N2 = low | N7 = high), 0.9)"
    return learning(edges(text) + "learn nodes, tables from cases", cases(text, n, rng, empty=0.1), query)


@job("learned edges", 5_000, "rows")
def learned_edges(n, rng):
    return learning("learn nodes, edges, tables from cases", cases(network(30, rng), n, rng))


@job("structural EM", 500, "rows")
def structural_em(n, rng):
    return learning("learn nodes, edges, tables from cases", cases(network(12, rng), n, rng, empty=0.1))


@job("learned Gaussian network", 10_000, "rows")
def learned_gaussian(n, rng):
    columns = {}
    for child, parents in enumerate(parents_of(25, rng)):
        columns[f"N{child}"] = rng.normal(size=n) + sum(0.5 * columns[f"N{parent}"] for parent in parents)
    return learning("learn nodes, edges, tables from cases", columns)


@job("influence diagram", 60, "nodes")
def influence_diagram(n, rng):
    utilities = "".join(
        f"utility U{at} = if Second == (N{at} == high) then {rng.integers(1, 9)} else 0\n" for at in range(9, n, 10)
    )
    return Job(
        network(n, rng) + f"decision First: bool | N2\ndecision Second: bool | First, N{n // 2}\n"
        f"utility Gain = if First and N3 == low then 5 else 1\n{utilities}"
        "query policy(); query expected_utility(); query information_value(N8)"
    )


@job("Gaussian network", 100, "nodes")
def gaussian_network(n, rng):
    means = [" + ".join(f"{rng.uniform(0.1, 0.5):.2f} * N{at}" for at in own) or "0" for own in parents_of(n, rng)]
    nodes = "".join(f"node N{at} ~ Normal({mean}, sd = 1)\n" for at, mean in enumerate(means))
    return Job(nodes + f"observe N{n - 1} = 2, N{n // 2} = -1\nquery posterior()")
