"""What the text of a cell means: a number, a truth value, a state, or nothing."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bayesrun.errors import DataError, did_you_mean, listing
from bayesrun.model.expressions.labels import as_number, match_state, tidy, truth_values
from bayesrun.model.inputs import Cells

Mark: TypeAlias = Literal[".", ",", "\x1f"]
UNSURE: Mark = "\x1f"  # Not even a point can be taken for granted. No number holds this mark.
Place: TypeAlias = Callable[[int], str]

MISSING = ("", "NA")
MISSING_AMONG_NUMBERS = ("", "na", "n/a", "nan", "#n/a", "null")
LARGEST_EXACT = 2**53
_UNSEEN = "\ufeff\u200b\u200e\u200f\u2060\x1a"  # Left by pasting from the web, by joining files, and by DOS.
_TRUTH = {"false": 0.0, "true": 1.0}
_GROUPED = {
    ".": r"[+-]?[1-9][0-9]{0,2}([, '’\u202f])[0-9]{3}(?:\1[0-9]{3})*(?:\.[0-9]*)?",
    ",": r"[+-]?[1-9][0-9]{0,2}([. '’\u202f])[0-9]{3}(?:\1[0-9]{3})*(?:,[0-9]*)?",
}


def clean(text: str) -> str:
    """A cell without its padding. After padding a reader takes quotes for part of the text, so they go too."""
    inner = tidy(tidy(text).strip(_UNSEEN))
    padded_quotes = text[:1].isspace() and len(inner) > 1 and inner[0] == inner[-1] == '"'
    return inner[1:-1].replace('""', '"').strip() if padded_quotes else inner


def read_number(text: str, mark: Mark) -> float | None:
    """The number that `text` spells if `mark` is the decimal mark. Its digits may be in groups of three."""
    if mark == "." and (number := as_number(text)) is not None:
        return number
    text = text.replace("−", "-").replace("–", "-")
    if grouped := re.fullmatch(_GROUPED[mark], text):
        text = text.replace(grouped[1], "")
    return None if mark == "," and "." in text else as_number(text.replace(mark, "."))


def is_numeral(text: str) -> bool:
    return read_number(text, ".") is not None or read_number(text, ",") is not None


def is_padded(text: str) -> bool:
    """Whether this is a whole number with a leading zero, as a code may be."""
    return text.startswith("0") and len(text) > 1 and text.isdigit()


def proven_mark(texts: Iterable[str]) -> Mark | None:
    """The decimal mark, if some of `texts` can be read only with it and none only with the other."""
    readable = {
        (read_number(text, ".") is not None, read_number(text, ",") is not None)
        for text in texts
        if "." in text or "," in text
    }
    point, comma = (True, False) in readable, (False, True) in readable
    return None if point == comma else "." if point else ","


def interpret(distinct: Sequence[str], codes: NDArray[Any], place: Place, file_mark: Mark | None = None) -> Cells:
    """Cells from their `distinct` texts and each one's position among them. `place` describes a flat position."""
    counts = np.bincount(codes.ravel(), minlength=len(distinct))
    texts = [clean(text) if count else "" for text, count in zip(distinct, counts.tolist(), strict=True)]
    present = [text for text in dict.fromkeys(texts) if text.lower() not in MISSING_AMONG_NUMBERS]

    def cell(wanted: Iterable[str]) -> str:
        among = set(wanted)
        at = int(np.array([text in among for text in texts])[codes].argmax())
        return f"`{texts[codes.flat[at]][:60]}` in {place(at)}"

    def spread(meanings: dict[str, Any]) -> NDArray[np.float64]:
        return np.asarray(np.array([meanings.get(text, math.nan) for text in texts], np.float64)[codes])

    truths = {text: _TRUTH[text.lower()] for text in present if text.lower() in _TRUTH}
    if truths and len(truths) == len(present):
        return Cells(spread(truths), "truth")
    numbers = _numbers(present, file_mark, cell)
    doubt = None
    if len(numbers) < len(present):
        rows = counts[[text.lower() not in MISSING_AMONG_NUMBERS for text in texts]].sum()
        for usual, what in (numbers, "a number"), (truths, "true or false"):
            if 2 * counts[[text in usual for text in texts]].sum() >= rows:
                doubt = f"{cell(text for text in present if text not in usual)} is not {what}"
    elif long := [text for text, number in numbers.items() if isinstance(number, int) and _is_rounded(number)]:
        doubt = f"{cell(long)} has too many digits to be held as a number"
    elif not (padded := list(filter(is_padded, present))):
        return Cells(spread(numbers))
    elif len(set(numbers.values())) == len(numbers):
        return Cells(spread(numbers), spellings=tuple(sorted(numbers, key=numbers.__getitem__)))
    else:
        doubt = f"{cell(padded)} has a leading zero, and codes that differ would be the same number"
    labels = sorted(set(texts).difference(MISSING))
    return Cells(spread({text: at for at, text in enumerate(labels)}), "text", tuple(labels), doubt=doubt)


def _is_rounded(whole: int) -> bool:
    return abs(whole) > LARGEST_EXACT and float(whole) != whole


def _numbers(texts: Sequence[str], file_mark: Mark | None, cell: Callable[[Iterable[str]], str]) -> dict[str, float]:
    """Those of `texts` that are numbers, all read with one decimal mark."""
    plain = {text: number for text in texts if (number := as_number(text)) is not None}
    if len(plain) == len(texts) and file_mark in (None, "."):
        return plain
    point = {text: number for text in texts if (number := read_number(text, ".")) is not None}
    comma = {text: number for text in texts if (number := read_number(text, ",")) is not None}
    own_mark = proven_mark(texts)
    if (own_mark or file_mark) == "," or (not own_mark and file_mark == UNSURE and len(plain) == len(texts)):
        # A point among decimal commas may be a slip, unless some cell shows that it separates thousands.
        chosen, other = comma, "."
    else:
        chosen, other = max(point, comma, key=len), ","
    marked = [text for text in chosen if other in text]
    unclear = [text for text in marked if text in point and text in comma]
    if unclear and len(unclear) == len(marked) and len(chosen) == len(texts):
        readings = sorted((point[unclear[0]], comma[unclear[0]]))
        raise DataError(
            f"{cell(unclear[:1])} could be read two ways, as {readings[0]:g} or as {readings[1]:g}",
            hint="write numbers without a thousands separator, and decimals with a point",
        )
    return chosen


def match_cells(
    distinct: Sequence[str], codes: NDArray[np.int32], states: Sequence[str], place: Place, mark: Mark | None
) -> NDArray[np.int32]:
    """Each cell's position in `states`, or -1 where it is missing."""
    exact = {state: at for at, state in enumerate(states) if state}
    unknown = -2

    def position(text: str) -> int:
        if text in exact:
            return exact[text]
        if text in MISSING:
            return -1
        found = match_state(text, states)
        if found is None and mark == ",":
            found = match_state(text.replace(",", "."), states)
        if found is None and text.lower() in MISSING_AMONG_NUMBERS:
            return -1 if truth_values(states) or all(map(is_numeral, states)) else unknown
        return unknown if found is None else found

    lookup = np.array([exact[text] if text in exact else position(clean(text)) for text in distinct], np.int32)
    positions: NDArray[np.int32] = lookup.take(codes)
    if lookup.min() == unknown and positions.min(initial=0) == unknown:
        row = int(positions.argmin())
        text = clean(distinct[codes[row]])
        hint = f"the states are {listing(f'`{state}`' for state in states)}; leave a cell empty where it is unknown"
        raise DataError(f"`{text[:60]}` in {place(row)} is not a state", hint=did_you_mean(text, states) or hint)
    return positions
