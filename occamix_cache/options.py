"""How a message names an option: as a parameter in Python, and as a flag in the command."""

import shlex

from .text import printable

as_flags = False  # set by the command
_FLAGS = {"path": "output"}


def option(name: str, value: object = ...) -> str:
    """`q_range=(30, 100)` or `--q-range 30 100`; with no value, `q_range=` or `--q-range`."""
    if not as_flags:
        return f"{name}=" if value is ... else f"{name}={value!r}"
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    if value is ... or value is True:
        return flag
    if name == "columns" and isinstance(value, tuple):
        value = ",".join(str(column) for column in value if column is not None)
    values = value if isinstance(value, tuple) else [value]
    return printable(shlex.join([flag, *map(str, values)]))
