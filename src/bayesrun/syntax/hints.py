"""Advice for common slips, and for habits brought from Stan, JAGS, Python and R."""

from __future__ import annotations

import re

from bayesrun.errors import Span
from bayesrun.syntax.reader import CLOSERS, VALUE_ENDS, Stuck

_COMMENT = "a comment begins with `#`"
_CONTINUATION = "to continue a statement, end the line before with the operator, comma or keyword"
_QUOTE_STATE = 'a state that is not a plain name or number goes in double quotes, as in `"very low"` or `"12+"`'

# Each pattern is matched at the start of a line that has no keyword.
_OPENINGS = [
    (r"//|/\*|%|--", _COMMENT),
    (r"```", "delete the lines of backticks around the model"),
    (r"\{\\rtf", "this is rich text: save the model as plain text"),
    (r"network\b|net\s*(\{|$)|<\w|<\?xml|BAYES|MARKOV", "a network's file must end in .bif, .net, .xml, .xdsl or .uai"),
    (r"(for|while)\b", "there are no loops: bind the index on the left, as in `prior theta[j in 1..8] ~ ...`"),
    (r"(model|parameters|transformed|generated)\b.*\{", "there are no blocks: write one statement on each line"),
    (r"(real|int|vector|matrix)[ <\[]", "there are no type declarations: use `data`, `prior` or `let`"),
    (r"target *\+=", "add a term to the log density with `potential`"),
    (r"(given|with|and|or|then|else)\b", _CONTINUATION),
    (r"[\w.]+(\[.*\])?(, *\w+)* *~", "begin it with `prior` for a parameter, `likelihood` for data, or `node`"),
    (r"[\w.]+(\[.*\])? *<-", "define a name with `let` and `=`, as in `let x = 1`"),
    (r"[\w.]+(\[.*\])? *=", "begin it with `let` for a definition, `data` for an input, or `observe` for evidence"),
    (r"\w+(, *\w+)* *->", "begin it with `edge`"),
    (r"\w+\(", "begin a question with `query`"),
]

# Text just before the token that does not fit, text from that token on, and the advice.
_HABITS = [
    ("", r"//|/\*", _COMMENT),
    ("/", r"[/*]", _COMMENT),
    ("", r"<-", "write `=` to define a name; an edge points to the right, as in `edge A -> B`"),
    ("", r":=", "write `=`"),
    (r"\*", r"\*", "write `^` for a power"),
    ("", r"&", "write `and`"),
    (r"\|", r"\|", "write `or`"),
    ("", r"\|\|", "write `or`"),
    ("", r"!", "write `not`"),
    ("<", r">", "write `!=`"),
    ("=", r"[<>]", "write `<=` or `>=`"),
    ("==", r"=", "write `==`"),
    ("", r"'", 'text goes in double quotes, as in `"yes"`; a matrix is transposed by `transpose(x)`'),
    ("", r"\$", "pick a column with a dot, as in `d.weight`"),
    ("", r"%\*%", "write `@` for a matrix product"),
    ("", r"%in%", "write `in`"),
    (r"\d", r"%", "write a percentage as a fraction, as in `0.95`"),
    (r"\.", r"[*/^]", "arithmetic is already element by element: leave out the dot"),
    ("", r"\?", "write `if condition then a else b`"),
    ("", r"\\\s*$", "a line continues by itself after an operator or a comma, and inside brackets"),
    (r"\.\.", r"\.", "a range has two dots, as in `1..10`"),
    ("", r"not +in\b", "write `not (x in [a, b])`"),
    (r"\b(if|not) +", "", "inside a larger expression, `if` and `not` go in brackets"),
    ("", r"if\b", "write `if condition then a else b`; select elements with a true/false index, as in `x[x > 0]`"),
    ("", r"elif\b", "write `else if`"),
    (r"\) *", r"T *[\[(]", "truncate with arguments, as in `Normal(0, sd = 1, lower = 0)`"),
    (r"\w\.\w+", r"\(", "functions have plain names and take their data as an argument, as in `mean(x)`"),
    (r"[^\W\d]", r"\.\d", "a column whose name begins with a digit goes in backticks"),
    (r"\d", r"_\d", "write a number without separators"),
    (r"^\s*data *", r"\{", "there are no blocks: write one `data` statement for each input"),
    (r"\(\w+ *=[^=(]*", r"for\b", "at the top of an argument `=` names it: write `==` to compare"),
]


def opening_hint(word: Span) -> str | None:
    """Advice for a statement that begins with `word`, which is no keyword."""
    line = _rest_of_line(word)
    if re.match(r"[-+*/@^~|{](?![-/*\\])", line):
        return _CONTINUATION if line[0] != "{" else "put the `{` at the end of the line before"
    return next((hint for pattern, hint in _OPENINGS if re.match(pattern, line)), None)


def habit_hint(failure: Stuck, expected: set[str], start: int) -> str | None:
    """Advice for the text at which the statement that begins at `start` went wrong."""
    kind, span = failure.found
    text, previous = span.source.text, failure.previous
    before, after = text[max(start, span.start - 80) : span.start], _rest_of_line(span)
    opener = failure.brackets[-1].span.text if failure.brackets else ""
    in_table = bool(opener) and failure.brackets[-1].holds_rows
    last = previous.kind if previous else ""

    if in_table and kind == ":" and re.search(r",\s*\n[^\n:]*\Z", before):
        return "a comma at the end of a row joins it to the next: remove the comma"
    colon_behind, colon_ahead = re.search(r":[^\n;{]*\Z", before), re.match(r"[^;}#]*:", after)
    if in_table and colon_behind and colon_ahead:
        return "put each row on a line of its own, or separate rows with `;`"
    if opener == "{" and not in_table and kind == ".." and last == "LABEL":
        return "a range of states has no braces, as in `node Die: 1..6`"
    for behind, ahead, hint in _HABITS:
        if re.match(ahead, after) and re.search(rf"(?:{behind})\Z", before):
            return hint
    if in_table and colon_ahead:
        return _QUOTE_STATE
    if in_table and not colon_behind and last in ("NAME", "STRING"):
        return "a row is the parents' states, a colon and then the entries, as in `no, yes: 0.9, 0.1`"
    if kind == ";" and opener and not in_table:
        return f"separate items with commas, or close the `{opener}` with `{CLOSERS[opener]}` before the `;`"
    if kind == "}" and last == "{":
        return "list the states, as in `{no, yes}`"
    if opener == "{" and last == "LABEL":
        if kind in (",", "}"):
            return "a list goes in square brackets, as in `[a, b]`; braces hold labelled values, as in `{a: 1, b: 2}`"
        return "put a colon after the label, as in `{a: 1, b: 2}`" if kind == "=" else _QUOTE_STATE
    if "then" in expected or "else" in expected:
        return "write `if condition then a else b`, with both branches"
    if kind == ":" and not in_table and (opener or last == "NUMBER"):
        return "a range is written `1..n`, and a whole axis `*`"
    if kind == "," and last == "[":
        return "write `*` for a whole axis, as in `x[*, 1]`"
    if kind == "," and opener == "(" and last in VALUE_ENDS:
        return "a list goes in square brackets, as in `[a, b]`"
    if kind == "|" and last in VALUE_ENDS and (opener or "given" in expected):
        return "conditions go inside a call, as in `P(A | B)`, or after `given`; for either of two events, write `or`"
    gap = text[previous.span.end : span.start] if previous else ""
    if last == "NUMBER" and not gap and kind in ("NAME", "("):
        return "write `*` to multiply; a state that begins with a digit goes in double quotes"
    if opener and "," in expected and kind in ("NAME", "NUMBER", "STRING") and "\n" not in gap:
        return "a comma or an operator may be missing here"
    return None


def _rest_of_line(span: Span) -> str:
    return span.source.text[span.start : span.start + 200].partition("\n")[0]
