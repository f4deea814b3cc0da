"""The syntax of the numbers, lists and objects that programs write into a table's cells."""

import ast
import contextlib
import json
import re
from typing import Any

from lit_loaders.labels.targets import UNLABELLED

# A whole number that fits in an int64, such as "7" or "7.0". With a leading zero, as in "007", it is a name.
INDEX = re.compile(r"(0|[1-9][0-9]{0,17})(\.0+)?")
# A number with an optional sign, fraction and exponent. It leaves out "007", "nan" and "inf", which float() takes.
DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|0|[1-9]\d*)([eE][-+]?\d+)?")
# A number as spreadsheets display it: with a mark after the thousands, a decimal comma, or a unit's sign.
FORMATTED_NUMBER = re.compile(
    r"[-+]?[$€£]?(\d{1,3}([., '\u202f]\d{3})+([.,]\d+)?|\d+,\d+|\d+\.\d+) ?[%$€£]?",
)

_EXACT_FLOAT_LIMIT = 1e15  # a float holds every whole number below this
_LIST_MEMBER = re.compile(r"'[^']*'|[^,\s]+")
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def parse_class_index(text: str) -> int | None:
    """A class index or UNLABELLED, from any spelling of a whole number, such as "1e3". None for other text."""
    if INDEX.fullmatch(text):
        return int(text.partition(".")[0])
    if not DECIMAL.fullmatch(text):
        return None
    number = float(text)
    if number.is_integer() and UNLABELLED <= number < _EXACT_FLOAT_LIMIT:
        return int(number)
    return None


def parse_list(text: str) -> list[Any]:
    """The members of a list in brackets. It may lack quotes or commas, as in "[cat, dog]" or numpy's "[0. 1.]"."""
    with contextlib.suppress(*_PARSE_ERRORS):
        return list(ast.literal_eval(text))
    members: list[Any] = []
    for quoted in _LIST_MEMBER.findall(text[1:-1]):
        member = quoted.strip(" '\"")
        if "." in member and DECIMAL.fullmatch(member):
            members.append(float(member))
        else:
            members.append(member)
    return members


def parse_object(text: str) -> Any:
    """The value of some JSON or of a Python literal. Any other text is returned as it is."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(*_PARSE_ERRORS):
            return parse(text)
    return text
