"""Answers as HTML: the cells of a notebook, and the page of `--report`."""
