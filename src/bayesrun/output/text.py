"""Answers and faults as lines for a person. Each piece of a line has a style, which only a terminal shows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from unicodedata import combining, east_asian_width

import numpy as np

from bayesrun.errors import BayesError, WithheldError
from bayesrun.output.blocks import HEADING, INK, QUIET, Block, Grid, Line, Words, printable, sentence
from bayesrun.output.bodies import blocks, standing, title
from bayesrun.output.numbers import bar, columns, number
from bayesrun.posteriors.base import Marginal
from bayesrun.queries.reply import Reply

_WIDTH, _PLOT_WIDTH = 80, 48


def _width(text: str) -> int:
    if text.isascii() and text.isprintable():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in printable(text))


def _padded(cells: Sequence[str], side: str) -> list[str]:
    widths = {cell: _width(cell) for cell in set(cells)}
    widest, pad = max(widths.values()), str.ljust if side == "<" else str.rjust
    padded = {cell: "  " + pad(cell, len(cell) + widest - width) for cell, width in widths.items()}
    return list(map(padded.__getitem__, cells))


def _grid(grid: Grid) -> list[Line]:
    rows, aligned, header, numbered, shares = grid
    table = zip(*map(_padded, zip(*rows, strict=True), aligned), strict=True)
    lines: list[Line] = [[("".join(next(table)), QUIET)]] if header else []
    for (first, *others), share in itertools.zip_longest(table, shares):
        lines.append([(first, QUIET * numbered), ("".join(others), ""), (f"  {bar(share)}" if shares else "", INK)])
    return lines


def _wrapped(words: Sequence[str], separator: str) -> list[Line]:
    lines = [""]
    for at, word in enumerate(words, 1):
        if lines[-1] and _width(lines[-1] + word) > _WIDTH - 3:
            lines.append("")
        lines[-1] += word + (separator if at < len(words) else "")
    return [sentence(line) for line in lines]


def _laid_out(block: Block) -> list[Line]:
    return _grid(block) if isinstance(block, Grid) else _wrapped(*block) if isinstance(block, Words) else [block]


def note_line(note: str) -> Line:
    return [("note: ", "yellow"), (note, "")]


def fault_lines(fault: BayesError) -> list[Line]:
    kind = "withheld" if isinstance(fault, WithheldError) else "error"
    place = [(f"{fault.span!r}: ", HEADING)] if fault.span else []
    lines: list[Line] = [[*place, (f"{kind}: ", "bold red"), (fault.message, "")]]
    if fault.span:
        (source, carets), margin = fault.excerpt(), f"  {fault.line} | "
        lines += [[(margin, QUIET), (source, "")], [("| ".rjust(len(margin)), QUIET), (carets, "bold red")]]
    return [*lines, [("  hint: ", INK), (fault.hint, "")]] if fault.hint else lines


def answer_lines(answer: Reply) -> list[Line]:
    heading, trace, result = title(answer), answer.trace, answer.result
    if trace is not None and trace.plan_only:
        plans: list[Line] = [
            [(f"  {label:8}", QUIET), (text, "")]
            for choice in trace.choices
            for label, text in zip(("method", "why", "cost"), choice, strict=True)
            if text
        ]
        return [[(heading, HEADING)], *(plans or [sentence("no inference is needed")])]
    tag = standing(answer)
    gap = " " * max(2, _WIDTH - _width(heading) - len(tag))
    lines: list[Line] = [[(heading, HEADING), (gap, ""), (tag, "green" if answer.exact else "yellow")]]
    lines += [sentence(step, QUIET) for step in (trace.steps if trace else ())]
    lines += [line for block in blocks(answer) for line in _laid_out(block)]
    lines += _plot(result.detail) if result.kind == "summary" else []
    return [*lines, *([("  ", ""), *note_line(note)] for note in answer.notes)]


def _rounded(end: float, spread: float) -> str:
    digits = max(3, 2 + int(np.log10(max(abs(end) / spread, 1))))
    return number(float(f"{end:.{digits}g}"), spread=spread) if end % 1 else number(end)


def _plot(marginal: Marginal) -> list[Line]:
    from bayesrun.output.outline import bulk, outline

    try:
        shape = outline(marginal, bulk(marginal), _PLOT_WIDTH)
    except BayesError:
        return []
    if shape is None:
        return []
    low, high = shape.low, shape.high
    heights = np.repeat(shape.lumped(), min(6, _PLOT_WIDTH // len(shape.heights)))
    left, right = (_rounded(end, high - low) for end in (low, high))
    axis = left + " " * max(1, len(heights) - len(left) - len(right)) + right
    return [*(sentence(row, INK) for row in columns(heights.tolist())), sentence(axis, QUIET)]
