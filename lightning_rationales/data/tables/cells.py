"""Reading one cell: as text, or as the list or object that was saved in it."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = rf"{_QUOTED}|-?\d+\.?\d*"
_NUMPY_ARRAY = re.compile(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}))+\s*\]")


def cell_text(value: Any) -> str:
    """A cell as text. Only an empty cell is blank: "NA" and "None" are words like any other."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def structure(cell: Any) -> Any:
    """The list or object that a cell spells, as JSON, Python or NumPy write them; otherwise the cell."""
    if not isinstance(cell, str) or not (spelt := cell.strip()).startswith(("[", "(", "{")):
        return list(cell) if isinstance(cell, tuple) else cell
    if _NUMPY_ARRAY.fullmatch(spelt):  # it has no commas
        spelt = "[" + ", ".join(re.findall(_ITEM, spelt)) + "]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a backslash that escapes nothing
            if isinstance(found := parse(spelt), list | tuple | dict):
                return structure(found)
    return cell
