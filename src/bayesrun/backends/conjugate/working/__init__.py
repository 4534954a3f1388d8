"""The text of `--steps`."""
