"""The TextMate grammar for editors. `python -m bayesrun.colouring.textmate` prints it."""

from __future__ import annotations

import json

from bayesrun.colouring.rules import rules


def grammar() -> str:
    patterns = [{"name": f"{rule.scope}.bayes", "match": rule.pattern} for rule in rules()]
    whole = {"name": "bayesrun", "scopeName": "source.bayes", "fileTypes": ["bayes"], "patterns": patterns}
    return json.dumps(whole, indent=2)


if __name__ == "__main__":
    print(grammar())
