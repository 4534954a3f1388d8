"""Expressions of the syntax tree, lowered to labelled values."""
