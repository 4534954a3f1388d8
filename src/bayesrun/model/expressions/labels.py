"""How a piece of text is matched to a variable's states."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from bayesrun.syntax.nodes import number_text as number_text

_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf(?:inity)?))")
_WHOLE = re.compile(r"[+-]?[0-9]{1,300}")
_TRUTH_PAIRS = (("false", "true"), ("no", "yes"), ("0", "1"))


def tidy(text: str) -> str:
    """Text as it is compared: trimmed, composed, and with a non-breaking space as a space."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def as_number(text: str) -> float | None:
    """The number that `text` spells with a decimal point. Whole numbers stay exact, however long."""
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _NUMBER.fullmatch(text) else None


def truth_values(states: Sequence[str]) -> tuple[bool, ...] | None:
    """What each state stands for, if the states are no/yes, false/true or 0/1, in either order and any letter case."""
    folded = [state.casefold() for state in states]
    for pair in _TRUTH_PAIRS:
        if tuple(sorted(folded)) == pair:
            return tuple(state == pair[1] for state in folded)
    return None


def match_state(text: str, states: Sequence[str]) -> int | None:
    """The one state that `text` can mean: by its text, else as a number or truth value, else in another letter case."""
    if text in states:
        return states.index(text)
    text, tidied = tidy(text), [tidy(state) for state in states]
    number, folded = as_number(text), text.casefold()
    spelling = folded if number is None else number_text(number)
    truth = next((bool(pair.index(spelling)) for pair in _TRUTH_PAIRS if spelling in pair), None)
    for matches in (
        [state == text for state in tidied],
        [number is not None and as_number(state) == number for state in tidied],
        [meaning is truth for meaning in truth_values(tidied) or ()],
        [state.casefold() == folded for state in tidied],
    ):
        if any(matches):
            return matches.index(True) if sum(matches) == 1 else None
    return None
