"""Answers, faults and models as HTML, for a report and for a notebook. It needs no extra and runs no inference."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from bayesrun.errors import BayesError, WithheldError, listing
from bayesrun.model.model import Model
from bayesrun.output.blocks import QUIET, Block, Grid, Words, printable
from bayesrun.output.bodies import blocks, standing, title
from bayesrun.queries.reply import Reply

_SHORT, _LONG, _MOST_COLUMNS, _FEW_WORDS = 12, 24, 40, 60
_IN_A_CELL, _MOST_ANSWERS, _MOST_VARIABLES = 200, 50, 500


def text(words: str) -> str:
    return html.escape(printable(words))


def prose(words: str) -> str:
    """A message, with what is in backticks set as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", text(words))


@cache
def styles(name: str) -> str:
    return re.sub(r"\s+", " ", Path(__file__).with_name(name).read_text("utf-8"))


def _table(grid: Grid, rows: range, bars: bool) -> str:
    def row(at: int) -> str:
        tag = "th" if grid.header and not at else "td"
        cells = [
            f"<{tag}{' class=number' if side == '>' else ' class=long' * (len(cell) > _LONG)}>{text(cell)}</{tag}>"
            for cell, side in zip(grid.rows[at][:_MOST_COLUMNS], grid.aligned, strict=False)
        ]
        if grid.shares and bars and tag == "td":
            cells.append(f'<td class=bar><i style="width:{grid.shares[at - grid.header] or 0:.1%}"></i></td>')
        return f"<tr>{''.join(cells)}{'<td>…</td>' * (len(grid.aligned) > _MOST_COLUMNS)}</tr>"

    head = f"<thead>{row(0)}</thead>" if grid.header else ""
    return f"<div class=scroll><table>{head}<tbody>{''.join(map(row, rows))}</tbody></table></div>"


def _folded(start: str, whole: str, summary: str) -> str:
    """The style sheet hides the start once the whole is open."""
    return f"<div class=folded><details><summary><span>show </span>{summary}</summary>{whole}</details>{start}</div>"


def block_html(block: Block, bars: bool = True) -> str:
    if isinstance(block, Grid):
        rows = range(block.header, len(block.rows))
        if len(rows) <= _LONG:
            return _table(block, rows, bars)
        return _folded(_table(block, rows[:_SHORT], True), _table(block, rows, True), f"{len(rows):,} rows")
    if isinstance(block, Words):
        if block.separator == " ":
            return f"<p>{prose(' '.join(block.words))}</p>"
        start, whole = (
            f"<p>{text(block.separator.join(words))}</p>" for words in ([*block.words[:_LONG], "…"], block.words)
        )
        return whole if len(block.words) <= _FEW_WORDS else _folded(start, whole, f"{len(block.words):,} entries")
    pieces = "".join(
        f"</span> <span><span class=quiet>{text(own.strip())}</span> " if style == QUIET else text(own.strip())
        for own, style in block
    )
    return f"<p class=line><span>{pieces}</span></p>".replace("<span></span> ", "")


def notes_html(notes: Iterable[str]) -> str:
    return "".join(f"<p class=note><b>Note:</b> {prose(note)}</p>" for note in notes)


def card(heading: str, tag: str, kind: str, body: str) -> str:
    return (
        f'<article class="{kind}"><header><h3>{text(heading)}</h3><span class=tag>{tag}</span></header>{body}</article>'
    )


def answer_html(answer: Reply, most: int, pictures: str = "", more: str = "") -> str:
    """Of an array with more than `most` entries, only the start. Pictures take the place of the bars in its tables."""
    parts = [block_html(own, not pictures) for own in blocks(answer, most, most // 10)]
    figures = "".join(parts)
    if len(parts) > _LONG:
        figures = _folded(f"<div>{''.join(parts[:_SHORT])}</div>", figures, f"{len(parts):,} lines")
    single = answer.result.kind in ("numbers", "plain") and len(re.sub("<.*?>", "", figures)) < 44
    body = f'<div class="figures{" single" * single}">{figures}{notes_html(answer.notes)}</div>'
    tag, kind = text(standing(answer).replace("_", " ")), "exact" if answer.exact else "inexact"
    return card(title(answer), tag, kind, f"<div class=body>{body}{pictures}</div>{more}")


def verdict(error: BayesError) -> str:
    return "withheld" if all(isinstance(fault, WithheldError) for fault in error.faults) else "error"


def fault_html(heading: str, error: BayesError) -> str:
    parts = []
    for fault in error.faults:
        parts.append(f"<p>{prose(fault.message[:1].upper() + fault.message[1:])}.</p>")
        if fault.span:
            place = f"{Path(fault.span.source.name).name}, line {fault.line}"
            excerpt = "\n".join(map(text, fault.excerpt()))
            parts.append(f"<pre><span class=quiet>{text(place)}</span>\n{excerpt}</pre>")
        parts += [f"<p><b>Hint:</b> {prose(fault.hint)}</p>"] if fault.hint else []
    return card(heading, verdict(error), "failed", "".join(parts))


def _cell(body: str) -> str:
    return f"<div class=bayesrun><style>{styles('answers.css')}</style>{body}</div>"


def answers_cell(answers: Sequence[Reply], notes: Iterable[str] = ()) -> str:
    rest = f"<p class=quiet>and {len(answers) - _MOST_ANSWERS:,} more answers</p>" * (len(answers) > _MOST_ANSWERS)
    cards = "".join(answer_html(own, _IN_A_CELL) for own in answers[:_MOST_ANSWERS])
    cards = re.sub("; --(json gives|output FILE writes) them all", "; <code>to_frame()</code> has them all", cards)
    return _cell(notes_html(notes) + cards + rest)


def model_cell(model: Model) -> str:
    from bayesrun.output.pictures.diagram import links, nodes

    found, parents = nodes(model, model.observed), dict[str, list[str]]()
    for tail, head, kind in links(model):
        if kind != "undirected":
            parents.setdefault(head, []).append(tail + " (earlier)" * (kind == "lagged"))
    states = {variable.name: variable.states for variable in model.variables}
    found = [node for node in found if node.kind != "factor"]
    rows = [
        [
            node.name,
            " × ".join(f"{len(labels):,}" for labels in node.plate),
            "observed" if node.seen else node.kind.replace("chance", "unknown"),
            "; ".join(filter(None, [listing(own, "or", 6) if (own := states.get(node.name)) else "", node.remark])),
            listing(parents[node.name], most=6) if node.name in parents else "",
        ]
        for node in found[:_MOST_VARIABLES]
    ]
    table = block_html(Grid([["", "size", "role", "values", "depends on"], *rows], "<><<<"))
    count = f"{len(found):,} variable{'s' * (len(found) != 1)}"
    return _cell(card("Model", count, "", table + notes_html(model.notes)))
