"""`given each` and `score`: what is evidence, and what the table that comes back holds."""

import math
import pickle

import pyarrow as pa
import pytest

import bayesrun
from bayesrun.queries.rows import scoring

NETWORK = """
node G: bool ~ Bernoulli(0.4)
node X: {no, yes}
node Y: {no, yes}
table X | G { true: 0.2, 0.8; false: 0.7, 0.3 }
table Y | X, G { yes, true: 0.3, 0.7; yes, false: 0.45, 0.55; no, true: 0.7, 0.3; no, false: 1, 0 }
data rows
"""


def each(query, rows, more=""):
    return bayesrun.loads(f"{NETWORK}{more}\nquery {query} given each rows", {"rows": rows}).run()[-1]


@pytest.mark.filterwarnings("ignore:columns of")
def test_the_columns_of_a_text_file_come_back_typed(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text('G,X,age,dose,code,odd,where\nTRUE,yes,31,0.5,007,1.234,NA\nfalse,,NA,2,012,"1,234",EU\n')
    model = bayesrun.loads(NETWORK + "query P(Y = yes) given each rows", {"rows": path})
    expected = {
        "G": [True, False],
        "X": ["yes", None],
        "age": [31, None],
        "dose": [0.5, 2.0],
        "code": ["007", "012"],
        "where": ["NA", "EU"],
    }
    for table in model.score("P(Y = yes)", path), model.run()[0].to_frame("pyarrow"):
        assert table.select(list(expected)).to_pydict() == expected
        assert (table["G"].type, table["age"].type) == (pa.bool_(), pa.int64())
        assert table["P(Y = yes)"].to_pylist() == pytest.approx([0.7, 0.3 * 0.55])


@pytest.mark.parametrize("more", ["", "observe G = false", "observe do(G = false)"])
def test_the_evidence_of_rows_on_a_network(more, monkeypatch):
    monkeypatch.setattr(scoring, "OneByOne", None)
    rows = {"G": [False, None, False, None], "X": ["yes", "yes", "no", None], "Y": ["no", None, "yes", None]}
    chances = {
        "": [0.6 * 0.3 * 0.45, 0.5, 0, 1],
        "observe G = false": [0.6 * 0.3 * 0.45, 0.6 * 0.3, 0, 0.6],
        "observe do(G = false)": [0.3 * 0.45, 0.3, 0, 1],
    }[more]
    answer = each("log_evidence()", rows, more)
    assert answer.value == pytest.approx([math.log(chance) if chance else None for chance in chances])
    assert pickle.loads(pickle.dumps(answer)).value == answer.value


@pytest.mark.parametrize("method", [None, "enumeration"])
def test_a_table_with_no_rows_still_gets_the_columns(method):
    scored = bayesrun.loads(NETWORK, {"rows": 0}).score("P(Y)", {"X": []}, method=method)
    assert scored == {"X": [], "P(Y = no)": [], "P(Y = yes)": []}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("100 * P(Y = yes | do(X = yes))", [70, 55]),
        ("P(Y = yes | do(X = yes)) - P(Y = yes | do(X = no))", [0.4, 0.55]),
        ("sum([P(Y = yes | X = yes) for k in 1..2])", [1.4, 1.1]),
    ],
)
def test_the_targets_of_arithmetic_are_not_evidence(query, expected):
    assert each(query, {"G": [True, False], "Y": ["yes", "no"]}).value == pytest.approx(expected)


def test_a_column_that_only_late_rows_have_is_named_in_a_note(monkeypatch):
    monkeypatch.setattr("bayesrun.formats.tables.table.BATCH_CELLS", 1)
    with pytest.warns(UserWarning, match="left out: `assignment.X`"):
        scored = bayesrun.loads(NETWORK, {"rows": 0}).score("mpe()", {"X": ["yes", None]})
    assert scored["assignment.G"] == ["true", "false"]


def test_a_table_over_a_decision_says_that_it_is_not_set():
    model = bayesrun.loads("node H: bool ~ Bernoulli(0.2); decision D: bool | H; utility U = if D = H then 1 else 0")
    answer = model.query("P(H | D)")
    assert (answer.value["true"]["true"], answer.notes) == (
        1,
        ("`D` follows the best policy; to set it, name a state",),
    )
