"""Damaged models and files give a sound result or a BayesError, and never a crash, a warning or a hang.

For a long search:  python tests/test_fuzz.py SECONDS [--seed N] [--only .bayes .csv ...] [--models FOLDER ...]
"""

import argparse
import json
import random
import re
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from commands import ROOT
from network_samples import noisy_network, random_network
from row_files import write_rows

import bayesrun
from bayesrun.distributions.registry import FAMILIES
from bayesrun.formats.files import read_data, read_declarations
from bayesrun.formats.networks import endings, write_network
from bayesrun.formats.networks.writing import full_table
from bayesrun.formats.tables import delimited
from bayesrun.model.expressions.functions import FUNCTIONS
from bayesrun.model.inputs import DataTable
from bayesrun.output.text import answer_lines, fault_lines
from bayesrun.queries.functions import query_functions

FILES = [".bif", ".xml", ".net", ".xdsl", ".uai", ".csv", ".tsv", ".json", ".parquet", ".bif.gz", ".csv.gz"]
PIECES = [
    *(character.encode() for character in "(){}[]<>,;|\"'`=%#/\\*&\n\r\t \0-.0é²\u2028\ufeff"),
    *b"0 -1 01 1,234 1e999 1e308 nan 99999999999 9007199254740993 // /* table default class \xff".split(),
    b"9" * 5000,
]
TOKEN = re.compile(r'"[^"\n]*"|`[^`\n]*`|\d+(?:\.\d+)?(?:e-?\d+)?|\w+|\.\.|[<>=!]=|->|\s+|.')
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "1e-300", "1e300", "1e18", "inf", "-inf", "NA"]
VALUES = [*NUMBERS, "[]", "[1, 2]", "[NA]", "[[1]]", "[0.5, 0.5]", '["a"]', '"a"', "true", "{a: 1}", "1..0", "1..3"]
VALUES += ["*", "Normal(0, sd = 1)"]
OPERATORS = ["+", "-", "*", "/", "^", "@", "<", "<=", ">", "=", "==", "!=", "in", "and", "or", "|", ","]
METHODS = "conjugate quadrature enumeration elimination junction_tree gaussian kalman forward rejection gibbs loopy"
GAPS = "prior m ~ Normal(0, sd = 1); likelihood y ~ Normal(m, sd = 1)"
MOST_MEMORY = 3 << 30
HANG = 15  # Seconds of processor time for one input whose queries are given one second.


class Hang(BaseException):
    pass


def damaged_bytes(content, chance):
    words = re.findall(rb"[\w.]+|.", content, re.DOTALL)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(words) + 1)
        span = slice(at, at + chance.choice([0, 1, 1, 1, 5, 40, 10**6]))
        words[span] = chance.choice([[], [chance.choice(PIECES)], [chance.choice(words or PIECES)], words[span] * 2])
    return b"".join(words)


def damaged_model(text, chance):
    """The text with one of its queries, and changes that mostly leave it grammatical, so as to reach the backends."""
    lines = [line for line in re.sub("#.*", "", text).split("\n") if line.strip()]
    declared = [line for line in lines if not line.startswith("query")]
    names = re.findall(r"(?m)^(?:node|prior|let|data|likelihood|decision) \(?([\w.]+)", text) or ["x"]

    def value():
        name, pick = chance.choice(names), chance.choice
        compound = [f"{name}[{pick(VALUES)}]", f"{pick(list(FUNCTIONS))}({name})"]
        compound += [f"({name} {pick(OPERATORS[:-2])} {pick([*VALUES, *names])})"]
        return pick([name, name, name, pick(VALUES), *compound])

    def asked():
        arguments = ", ".join(value() for _ in range(chance.choice([0, 1, 1, 1, 2, 2])))
        return f"{chance.choice(query_functions())}({arguments})"

    query = chance.choice([line for line in lines if line.startswith("query")] or ["query posterior()"])
    change = chance.randrange(10)
    if change < 3:
        query = f"query {chance.choice([asked(), asked(), f'{chance.choice(query_functions())}({asked()})'])}"
    elif change == 3:
        finding = f"{value()} {chance.choice(['=', '=', '>', '!='])} {value()}"
        endings = [f"given {finding}", f"given do({finding})", f"given soft({value()}, {value()})"]
        query += " " + chance.choice([*endings, f"with method = {chance.choice(METHODS.split())}"])
    elif change == 4 and declared:
        declared[chance.randrange(len(declared))] = chance.choice(["", "", f"potential {value()}", *declared[:1]])
    tokens = TOKEN.findall("\n".join([*declared, query]))
    places = [at for at, token in enumerate(tokens) if at and "\n" not in tokens[at - 1] and re.match(r'[\w"]', token)]
    places += [at for at, token in enumerate(tokens) if token in OPERATORS[:9]]
    targets = [at for at in places if tokens[at][0].isdigit()] if change == 5 else places
    for at in chance.choices(targets, k=chance.choice([1, 1, 2]) * (4 < change < 9)) if targets else ():
        kinds = (FAMILIES, FUNCTIONS, query_functions(), OPERATORS)
        alike = next((list(kind) for kind in kinds if tokens[at] in kind), None)
        alike = alike or (NUMBERS if tokens[at][0].isdigit() else [tokens[other] for other in places])
        tokens[at] = chance.choice(alike) if chance.random() < 0.6 else value()
    text = "".join(tokens)
    return damaged_bytes(text.encode(), chance).decode(errors="replace") if change == 9 else text


def valid_files(path):
    if any(ending in path.name for ending in endings()):
        for network in noisy_network(), random_network(0, ["a b", "C", "D"], ["<5", "x"]):
            write_network(network, path)
            yield path.read_bytes()
        with suppress(bayesrun.BayesError):  # Not every format holds decisions.
            bayesrun.load(ROOT / "examples" / "wildcatter.bayes").save(path)
            yield path.read_bytes()
    elif path.suffix == ".json":
        yield b'{"N": 2, "X": [[1, null], [3.5, 4]], "g": ["a", "b"], "rows": [{"a": 1}, {"a": 2, "b": true}]}'
    else:
        write_rows([{"s": ["a", 'b,\n"c"', None, "Total"], "n": [1, 2, None, 3], "x": [0.5, None, 1e3, 2.0]}], path)
        yield path.read_bytes()
        if path.suffix == ".csv":
            yield b"Title;\n\ny;z\n1,5;1.234,5\n2;TRUE\n"
            yield b"y\n1\n\n2,5\n"
            yield b"k,y\n" + b"1,0.5\n2,7\n" * 20


def check_answers(model):
    for answer in model.run(max_time=1):
        assert answer_lines(answer) and json.dumps(answer.to_json(), allow_nan=False)


def check_model(text, folder):
    check_answers(bayesrun.loads(text, folder=folder, max_memory="200M"))


def check_file(path):
    if any(ending in path.name for ending in endings()):
        for node in read_declarations(path).nodes:
            if node.table is not None and node.kind == "chance":
                assert full_table(node).min() >= 0 and np.allclose(full_table(node).sum(axis=-1), 1)
        check_answers(bayesrun.load(path))
        return
    value = read_data(path)
    for rows in value.values() if isinstance(value, dict) else [value]:
        if isinstance(rows, DataTable):
            assert sum(map(len, rows.batches())) == len(rows)
            assert all(len(rows.column(name).values) == len(rows) for name in rows.columns)
            if path.suffix in (".csv", ".tsv"):
                with patch.object(delimited, "_HEAD", path.stat().st_size):  # A large file goes another way.
                    large = read_data(path)
                for name in rows.columns:
                    np.testing.assert_array_equal(large.column(name).values, rows.column(name).values)
            for name in rows.columns:
                with suppress(bayesrun.DataError):
                    rows.states(name, ["a", "1", "2"])


def trials(kind, chance, folder, models, clock=lambda: 0):
    """Damaged inputs without end, each with the function that tries it. By the `clock`, slow ones come less often."""
    path = Path(folder, f"damaged{kind}")
    originals = models if kind == ".bayes" else list(valid_files(path))
    spent = Counter()
    while True:
        original, start = min(chance.choices(originals, k=8), key=spent.__getitem__), clock()
        if kind == ".bayes":
            text = damaged_model(original.read_text("utf-8", "replace"), chance)
            yield f"# from {original}\n{text}".encode(), partial(check_model, text, original.parent)
        else:
            path.write_bytes(content := damaged_bytes(original, chance))
            yield content, partial(check_file, path)
        spent[original] += clock() - start


def outcome(attempt):
    """`read` or `refused`. Anything else is raised."""
    try:
        with warnings.catch_warnings(action="error"):
            attempt()
    except bayesrun.BayesError as error:
        assert str(error) and all(map(fault_lines, error.faults))
        assert not isinstance(error.__context__, MemoryError), "the limit on memory was not kept"
        return "refused"
    return "read"


@pytest.mark.parametrize("kind", [".bayes", *FILES])
def test_only_bayes_errors_come_out(kind, tmp_path):
    models = [ROOT / "examples" / f"{name}.bayes" for name in ("sprinkler", "gardens", "wildcatter", "diagnosis")]
    models += [ROOT / "tests" / "cases" / "language" / f"{name}.bayes" for name in ("arrays", "columns", "discrete")]
    outcomes = Counter()
    for _, (content, attempt) in zip(range(150), trials(kind, random.Random(1), tmp_path, models), strict=False):
        try:
            outcomes[outcome(attempt)] += 1
        except Exception as error:
            raise AssertionError(f"{error!r} from {content[:1500]!r}") from error
    assert outcomes["read"] and outcomes["refused"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "node A: {a, b}; node B: {c}; table A {0.3, 0.7}; table B {1}; query P([A, B][1])",
            {"a": 0.3, "b": 0.7, "c": 0},
        ),
        ("prior p ~ Beta(2, 1); potential 1..0; query E(p)", 2 / 3),
        ("node x[t in 1..2] ~ Normal(0, sd = 1); observe x[1] + x[2] = 1; query posterior(x[1..0])", {}),
        ("node A: bool ~ Bernoulli(0.5); query mpe() given do(mean(A) = 2)", "`A = 2` cannot happen"),
        ("node A: {a, b}; table A {0.3, 0.7}; query E(A in [])", 0),
        ("prior n ~ Poisson(3); prior k ~ Binomial(9, 0.4, lower = n, upper = 5); query P(k = 5)", "not a number"),
        ("prior x ~ Uniform(2, 3); query E(x^-inf)", 0),
        ("query P(1, ones(70))", "32 axes"),
        (f"data y = [NA, 1, 2]; {GAPS}; query E(y^2)", [7 / 3, 1, 4]),
        (f"data y = [1, 2, NA]; {GAPS}; query E(y^2)", [1, 4, 7 / 3]),
        ("node K ~ Poisson(1, upper = 2); node A: 1..4 ~ DiscreteUniform(1, K - inf)", "takes values from"),
        ("query sample(2)", "no variables to draw"),
        ("data y = 1; likelihood y ~ Jeffreys()", "is a prior"),
        ("prior x[i in 1..1e5] ~ Normal(0, sd = 1); query Cov(x, x)", "this matrix would take"),
        ("query 1..inf", "whole numbers"),
    ],
)
def test_what_longer_searches_found(text, expected):
    with warnings.catch_warnings(action="error"):
        if isinstance(expected, str):
            with pytest.raises(bayesrun.BayesError, match=expected):
                bayesrun.loads(text).run()
        else:
            assert bayesrun.loads(text).run()[0].value == pytest.approx(expected)


def search(kind, seconds, seed, models, folder):
    """Keeps the first input for each place of a fault, and the latest input, in case it ends the process."""
    counts, deadline = Counter(), time.process_time() + seconds
    for content, attempt in trials(kind, random.Random(seed), folder, models, time.process_time):
        Path(folder, f"latest{kind}").write_bytes(content)
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG)
        try:
            counts[outcome(attempt)] += 1
        except (Exception, Hang) as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = ([frame for frame in frames if "bayesrun" in frame.filename] or frames)[-1]
            counts[place := f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"] += 1
            if counts[place] == 1:
                (kept := Path(folder, f"{counts.total()}{kind}")).write_bytes(content)
                print(f"{kept}: {place}: {str(error)[:100]!r}", flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if time.process_time() > deadline:
            break
    print(f"{kind}: {counts.total():,} inputs, {dict(counts)}", flush=True)
    return counts.keys() <= {"read", "refused"}


def main():
    import resource

    def hang(*_):
        raise Hang

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, help="of processor time, three quarters of it for models")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[".bayes", *FILES])
    parser.add_argument("--models", nargs="+", type=Path, default=[ROOT / "examples", ROOT / "tests" / "cases"])
    options = parser.parse_args()
    signal.signal(signal.SIGVTALRM, hang)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    models = sorted(path for folder in options.models for path in folder.rglob("*.bayes"))
    shares = {kind: 3 * len(FILES) if kind == ".bayes" else 1 for kind in options.only}
    folder, unit = tempfile.mkdtemp(prefix="fuzz-"), options.seconds / sum(shares.values())
    sound = [search(kind, unit * share, options.seed, models, folder) for kind, share in shares.items()]
    sys.exit(not all(sound))


if __name__ == "__main__":
    main()
