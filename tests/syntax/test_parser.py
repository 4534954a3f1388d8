import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesrun.errors import BayesError, LimitError, ParseError
from bayesrun.syntax import nodes as ast
from bayesrun.syntax.parser import parse, parse_expression, parse_query
from bayesrun.syntax.printer import to_source

PROGRAM = (Path(__file__).parent / "every_construct.bayes").read_text(encoding="utf-8")


def expression(text):
    return parse_expression(text, "test")


def statement(text):
    (only,) = parse(text, "test").statements
    return only


def descendants(node):
    if isinstance(node, ast.Node):
        yield node
        node = tuple(getattr(node, field) for field in node.__match_args__[1:])
    if isinstance(node, tuple):
        for child in node:
            yield from descendants(child)


@pytest.mark.parametrize(
    ("text", "bracketed"),
    [
        ("a - b - c", "(a - b) - c"),
        ("a ^ b ^ c", "a ^ (b ^ c)"),
        ("-a ^ -b * c", "(-(a ^ (-b))) * c"),
        ("a / b @ c", "(a / b) @ c"),
        ("a--b", "a - (-b)"),
        ("a<-b", "a < (-b)"),
        ("1..n - 1", "1..(n - 1)"),
        ("x in 1..3", "x in (1..3)"),
        ("not a = b and c or d", "((not (a = b)) and c) or d"),
        ("if a then b else if c then d else e + 1", "if a then b else (if c then d else (e + 1))"),
        ("-d.x[1]^2", "-(((d.x)[1])^2)"),
        ("[x for i in a for j in b]", "[x for i in a, j in b]"),
        ("f(x for i in a)", "f([x for i in a])"),
        ("[1, 2\n + 3, +4,]", "[1, (2 + 3), 4]"),
        ("[.5, -1e-3, 2.]", "[(0.5), -(0.001), 2]"),
    ],
)
def test_grouping(text, bracketed):
    assert expression(text) == expression(bracketed)


def test_comparisons_chain_unless_bracketed():
    assert expression("1 < x <= 3").operators == ("<", "<=")
    assert expression("(1 < x) <= 3").operators == ("<=",)


def test_equals_names_an_argument_except_in_events():
    call = expression("f(x, a = b or c | d = e)")
    assert [(named.name, named.value) for named in call.named] == [("a", expression("b or c"))]
    assert call.given == (expression("d = e"),)
    assert expression("P(a = b or c)").arguments == (expression("(a = b) or c"),)
    assert expression("do (a = b)").arguments == (expression("a = b"),)
    assert expression("P[1] + do * E").left.base.name == "P"


def test_only_targets_bind():
    table = statement("table X[t in 1..3, 2] | Y[t in a] { 1 }")
    assert [type(index) for index in table.target.indices] == [ast.Binder, ast.Number]
    assert isinstance(table.parents[0].indices[0], ast.Comparison)
    targets = [node for node in descendants(parse(PROGRAM, "test")) if isinstance(node, ast.Index)]
    assert not any(isinstance(index, ast.Comparison) for target in targets for index in target.indices)


@pytest.mark.parametrize(
    "word", ["data", "table", "prior", "edge", "query", "given", "each", "from", "with", "P", "do"]
)
def test_keywords_serve_as_names(word):
    template = (
        "node @: {@}\ntable @ | @ { @: @ }\nlet @.@ = @ + f(@ = @)\nlearn @ from @ with @ = @\n"
        "query @ = @ given @ = @, each t, @ with @ = @"
    )
    assert parse(template.replace("@", word), "test") == parse(template.replace("@", f"`{word}`"), "test")


def test_queries():
    assert parse_query("query P(A)", "-q") == parse_query("P(A);\n", "-q") == statement("query P(A)")
    assert parse_query("query + 1", "-q").expression == expression("query + 1")
    assert (parse_query("X = yes", "-q").name, parse_query("X == yes", "-q").name) == ("X", None)
    query = parse_query("P(A) given each t, B = b", "-q")
    assert (query.each.name, query.given) == ("t", (expression("B = b"),))
    assert parse_query("P(A) given each each", "-q").each.name == "each"
    assert query == parse_query("P(A) given B = b, each t", "-q")
    for text in ("", "P(A); P(B)", "P(A", "P(A) P(B)"):
        with pytest.raises(ParseError):
            parse_query(text, "-q")


def test_labels_are_text():
    states = statement('node X: {1.0, -2, +.50, "a ""b""", `c d`, not,\n}').states
    assert [label.text for label in states.labels] == ["1", "-2", "0.5", 'a "b"', "c d", "not"]
    (row,) = statement('table X | A, B, C { "#*", # why not\n 1e1, *: 1 }').rows
    assert [getattr(key, "text", None) for key in row.keys] == ["#*", "10", None]


def test_text_conventions():
    plain = parse("let Größe = 1 +\n 2\ntable A | B {\n a: 1, 0\n b: 0,\n 1\n}", "test")
    typed = "\ufeff\r\nlet\u00a0Gro\u0308ße = 1 + # more\r\r 2;;table A | B {\r\n\ta: 1, 0;\r\n b: 0,\r 1, }"
    assert parse(typed, "test") == plain
    assert expression("मान").name == "मान"
    assert parse("  # nothing\n", "test").statements == ()


def test_spans_cover_exactly_their_text():
    program = parse(PROGRAM, "test")
    assert "\n".join(each.span.text for each in program.statements) == PROGRAM.partition("\n")[2].strip()
    for node in descendants(program.statements):
        is_generator = isinstance(node, ast.Comprehension) and not node.span.text.startswith("[")
        if not is_generator:
            assert node.span.text == to_source(node)
    assert expression(" (a + b) * (c) ").span.text == "(a + b) * (c)"


def test_long_sums_and_lists_need_no_recursion():
    text = " + ".join(f"x{term}" for term in range(3000))
    total = expression(text)
    copy = pickle.loads(pickle.dumps(total))
    assert copy == total != expression(text + "0")
    assert (hash(copy), repr(copy), copy.span.text, to_source(copy)) == (hash(total), repr(total), text, text)
    assert [item.value for item in expression(str(list(range(20000)))).items] == list(range(20000))


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("(1 + 2 * ", ")"), ("[", "]"), ("f(", ")"), ("-", ""), ("not ", ""), ("2^", ""), ("", "[1]"), ("", ".a"),
     ("if a then b else ", "")],
)  # fmt: skip
def test_nesting_limit(opening, closing):
    deepest = expression(opening * 200 + "x" + closing * 200)
    assert expression(to_source(deepest)) == deepest
    with pytest.raises(LimitError, match="200 levels"):
        expression(opening * 201 + "x" + closing * 201)


def test_size_limit_counts_bytes():
    with pytest.raises(LimitError, match="16 MB"):
        parse("#" + "é" * (8 << 20), "test")


def test_threads_share_the_tables():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(parse, [PROGRAM] * 16, ["test"] * 16)) == {parse(PROGRAM, "test")}
    assert gc.isenabled()


def test_lark_is_imported_only_to_fill_the_cache(tmp_path):
    script = "import sys; from bayesrun.syntax.parser import parse; parse('data y', ''); print('lark' in sys.modules)"
    environment = os.environ | {"BAYESRUN_CACHE": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) for _ in range(2)]
    assert [run.strip() for run in runs] == ["True", "False"]


INSERTIONS = [*"()[]{},;:|~=<-*.#\"`'\n\\0e −²\0\ud800", "..", "if ", " each ", "\nprior x ", ""]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(PROGRAM)), st.integers(0, 8), st.sampled_from(INSERTIONS)), max_size=8))
def test_damaged_text_parses_or_gives_located_faults(edits):
    text = PROGRAM
    for place, length, insertion in edits:
        text = text[:place] + insertion + text[place + length :]
    try:
        program = parse(text, "test")
    except BayesError as error:
        assert all(fault.hint and 0 <= fault.span.start <= fault.span.end <= len(text) for fault in error.faults)
    else:
        assert parse(to_source(program), "test") == program


@pytest.mark.parametrize("ending", "\v\x85\u2028\u2029")
def test_a_slides_line_ending_ends_a_comment_but_not_a_string(ending):
    first, second = parse(f'let a = 1 # 5" nails{ending}let b = "x{ending}y"', "test").statements
    assert (first.value.value, second.value.value, second.span.line) == (1, f"x{ending}y", 2)
