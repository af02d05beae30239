"""The renderers of a `Document`. Each lays the document out, and has no wording of its own.

This module imports nothing, since the command line reads it for `--help`.
"""

ON_REQUEST = {
    "junit": "Write the requirements as JUnit XML.",
    "markdown": "Write a summary in Markdown.",
}
"""The files that `evaluate` and `certify` write on request, each with the help of its flag.

A name is that of the flag, and of a module in this folder. The module has `render(document)`, and
`OPENING`, a pattern for the first bytes by which robot knows a file as its own and may replace it.
"""
