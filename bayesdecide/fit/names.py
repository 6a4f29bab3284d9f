"""What a column's name suggests that it holds. The values must confirm it."""

import re
from collections.abc import Hashable
from typing import Literal

type Hint = Literal["id", "row", "serial", "code", "amount"]

_ROWS = {"index", "idx", "row", "rownames", "rownum", "unnamed", "obs"}
_SERIALS = {"key", "no", "nr", "nbr", "ref", "uuid", "guid", "ssn", "serial"}
_THINGS = {"account", "acct", "applicant", "application", "borrower", "case", "client", "contract"}
_THINGS |= {"customer", "cust", "member", "patient", "user"}
_NUMBERED = _THINGS | {"invoice", "loan", "order", "policy", "record", "row", "transaction"}
_CODES = {"code", "zip", "zipcode", "postcode", "branch", "store", "shop", "merchant", "idx"}
_CODES |= {"county", "dealer", "district"}
_AMOUNTS = {"t", "time", "timestamp", "date", "second", "minute", "hour", "day", "week", "month"}
_AMOUNTS |= {"quarter", "year", "age", "period", "tenure", "term", "duration", "amount", "amt"}
_AMOUNTS |= {"balance", "cost", "count", "distance", "dose", "income", "limit", "price", "rank"}
_AMOUNTS |= {"salary", "score", "size", "temperature", "weight"}
_LINKS = {"per", "to", "at", "of", "in", "by", "from", "since"}  # as in visits_per_store


def hint(name: Hashable) -> Hint | None:
    """Read a name such as customer_id, CustomerID or days_on_book.

    A "serial" is an identifier only if its values hardly repeat, and a "row" if it counts up.
    """
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]
    if not isinstance(name, str) or not words:
        return None
    last, before = words[-1], set(words[:-1])
    if last == "id" or (last.endswith("id") and last[:-2] in _NUMBERED):
        return "id"
    if last in ("code", "key", "ref"):
        return "code" if last == "code" else "serial"
    if any(word.removesuffix("s") in _AMOUNTS for word in words):
        return "amount"
    if before & _LINKS:
        return None
    if set(words) <= _ROWS:
        return "row"
    numbered = last in {"number", "num", "index", *_THINGS} and before <= _NUMBERED
    if numbered or last in _SERIALS or "id" in before:
        return "serial"
    return "code" if last in _CODES else None
