"""What the text of a query tells before it is run. The database always gets the text as it was given."""

import re

_NOT_CODE = re.compile(
    r"""--[^\n]* | /\*.*?\*/ | \bE'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` | (\$\w*\$).*?\1""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_ONE_SELECT = re.compile(r"[\s(]*(select|with|values|table)\b[^;]*[;\s]*", re.IGNORECASE)


def is_one_select(query: str) -> bool:
    return bool(_ONE_SELECT.fullmatch(_NOT_CODE.sub(" ", query)))


def has_order(query: str) -> bool:
    """An ORDER BY in brackets orders only a window or a subquery, and so does not count."""
    code, removed = _NOT_CODE.sub(" ", query), 1
    while removed:
        code, removed = re.subn(r"\([^()]*\)", " ", code)
    return bool(re.search(r"\border\s+by\b", code, re.IGNORECASE))
