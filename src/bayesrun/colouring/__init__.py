"""Syntax colouring: one list of rules, as a Pygments lexer and as a TextMate grammar."""
