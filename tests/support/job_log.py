"""A job's output as the runners of GitHub Actions and Azure Pipelines read it."""

import re

COMMANDS = [
    "::warning::made-up",
    " \t\xa0\u3000::WARNING file=a::made-up",
    "\ufeff::stop-commands::made-up",
    "a\n::add-mask::made-up",
    "a\r::error::made-up",
    # The runner's search skips a soft hyphen.
    "::warning:\xad:made-up",
    "a ##[warning]made-up",
    "\\###[error]##[group]made-up",
    "a ##vso[task.complete result=Succeeded]made-up",
]


def obeyed(output):
    """The lines that hold a command, whatever its name."""
    lines = re.split("\r\n|\r|\n", output.removeprefix("\ufeff"))
    return [line for line in lines if re.match("::[A-Za-z]", line.lstrip()) or re.search(r"##\[|##vso", line)]
