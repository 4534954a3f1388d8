"""Run the command, in this process or its own."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from bayesrun.cli import main

ROOT = Path(__file__).parent.parent
UPDATING = bool(os.environ.get("UPDATE_SNAPSHOTS"))


def command(*arguments):
    """The exit status, and standard output and error as a terminal would interleave them."""
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status, printed.getvalue()


def process(*arguments, before="", caps=None, **options):
    """`before` is Python to run first, and `caps` holds limits by their names in `resource`."""
    limits = [f"import resource as r; r.setrlimit(r.{name}, ({cap}, {cap}))" for name, cap in (caps or {}).items()]
    program = "\n".join(["import sys", *limits, before, "import bayesrun.__main__"])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": 600} | options
    return subprocess.run([sys.executable, "-B", "-c", program, *map(str, arguments)], check=False, **options)


def json_command(*arguments):
    status, text = command(*arguments, "--json")
    return status, json.loads(text)
