"""The lexer and the TextMate grammar, the second in the engine of the babi editor, against the parser."""

import json
import tomllib
from importlib.metadata import EntryPoint

import pytest
from babi.highlight import Grammars, highlight_line
from commands import ROOT, UPDATING
from pygments.token import Comment, Error, Keyword, Name, Number, String

from bayesrun.colouring.lexer import BayesLexer
from bayesrun.colouring.rules import rules
from bayesrun.colouring.textmate import grammar
from bayesrun.syntax.parser import parse

EXTENSION = ROOT / "editors" / "vscode"
PROGRAMS = [*sorted((ROOT / "examples").glob("*.bayes")), ROOT / "tests" / "syntax" / "every_construct.bayes"]


def by_pygments(text):
    return [(token, word.strip()) for token, word in BayesLexer().get_tokens(text) if word.strip()]


@pytest.fixture(scope="module")
def by_textmate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grammars")
    (folder / "source.bayes.json").write_text(grammar())
    (folder / "source.unknown.json").write_text('{"scopeName": "source.unknown", "patterns": []}')
    compiler = Grammars(str(folder)).compiler_for_file("model.bayes", "")
    tokens = {f"{rule.scope}.bayes": rule.token for rule in rules()}

    def colour(text):
        state, found = compiler.root_state, []
        for number, line in enumerate(text.splitlines(keepends=True)):
            state, regions = highlight_line(compiler, state, line, number == 0)
            found += [(tokens.get(part.scope[-1], Error), line[part.start : part.end].strip()) for part in regions]
        return [(token, word) for token, word in found if word]

    return colour


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_both_colour_a_program_as_the_parser_reads_it(path, by_textmate):
    text = path.read_text(encoding="utf-8")
    coloured = by_pygments(text)
    assert by_textmate(text) == coloured
    assert Error not in dict(coloured)
    keywords = [word for token, word in coloured if token is Keyword.Declaration]
    statements = parse(text, path.name).statements
    assert keywords == [statement.span.text.split()[0] for statement in statements]


@pytest.mark.parametrize(
    ("text", "word", "token"),
    [
        ("query prior(x)", "prior", Name.Function),
        ("prior (a, b) ~ D()", "prior", Keyword.Declaration),
        ("node A; node B", "node", Keyword.Declaration),
        ("table T | S {\n  prior: 0.5\n}", "prior", Name),
        ("node Door: {in, out}", "in", Name),
        ("let z = if a then .5 else 1", "then", Keyword),
        ("let z = d.pi", "pi", Name),
        ("let z = 1..inf", "inf", Keyword.Constant),
        ("prior mean ~ Flat()", "mean", Name),
        ("let m = mean(y)", "mean", Name.Builtin),
        ("prior x ~ Mixture(w, parts)", "Mixture", Name.Class),
        ("let information = notσ", "notσ", Name),
        ("node Die: 1..6", "6", Number),
        ("let x = 1.5e-3", "1.5e-3", Number),
        ('data d = "C:\\#1\\" # why', '"C:\\#1\\"', String.Double),
        ('let `a # "b` = 1 # why', "# why", Comment.Single),
        ("query P(A) given each rows", "each", Keyword),
    ],
)
def test_a_word_is_coloured_by_its_place(text, word, token, by_textmate):
    for coloured in by_pygments(text), by_textmate(text + "\n"):
        assert {own for own, written in coloured if written == word} == {token}


def test_the_editor_extension_holds_the_present_grammar():
    [declared] = json.loads((EXTENSION / "package.json").read_text())["contributes"]["grammars"]
    if UPDATING:
        (EXTENSION / declared["path"]).write_text(grammar() + "\n")
    assert (EXTENSION / declared["path"]).read_text() == grammar() + "\n"
    assert declared["scopeName"] == json.loads(grammar())["scopeName"]


def test_pygments_finds_the_lexer_by_its_entry_point(monkeypatch):
    from pygments import lexers, plugin

    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    monkeypatch.setattr(
        plugin, "iter_entry_points", lambda group: [EntryPoint(*pair, group) for pair in points[group].items()]
    )
    assert isinstance(lexers.get_lexer_by_name("bayes"), BayesLexer)
    assert isinstance(lexers.get_lexer_for_filename("radon.bayes"), BayesLexer)
