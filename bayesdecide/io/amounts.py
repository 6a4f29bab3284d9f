"""Numbers as accounts write them: ``$1,200``, ``(300.50)``, ``83.7%``, ``39.1 mm``."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

_CURRENCY = (
    r"[A-Za-z]{0,3}[$¢£¥₠-₿฿円元원]|(?:kr|Kr|zł|Kč|Ft|Fr|Rs|Rp|RM|lei)\.?|AED|ARS|AUD|BRL|CAD|CHF|CLP"
    "|CNY|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|MYR|NGN|NOK|NZD|PLN|RON|RUB|SAR|SEK|SGD"
    "|THB|TWD|UAH|USD|ZAR"
)
_MEASURE = "(?i:[km]g|lb|oz|[kcm]m|mi|ft|sq ?ft|ml|kwh|km/h|mph)|g|m[²2]?|l|°[CF]"
_LETTER = r"[^\x00-@\[-`{-~]"  # or any sign beyond ASCII; far quicker to compile than \p{L}
_WORD = rf"(?:{_LETTER}|/)(?:{_LETTER}|[/.]){{0,9}}(?: [a-z]{{1,5}}\.?)?"
_AMOUNT = (
    rf"^(?P<a>[(+−-]?) ?(?P<before>{_CURRENCY}|[A-Z]{{3}} |R |) ?(?P<b>[(+−-]?) ?"  # noqa: RUF001
    r"(?P<number>\d(?:[\d.,' ]*\d)?|[.,]\d+|-)(?P<c>[)-]?) ?"
    rf"(?P<after>%|{_CURRENCY}|m[23]|{_WORD}|)(?P<d>\)?)$"
)
_SAME = {"EUR": "€", "GBP": "£", "USD": "$", "US$": "$", "$ USD": "$", "sqft": "sq ft"}


def split_amounts(texts: Any) -> tuple[NDArray[np.intp], Any, NDArray[Any]]:
    """Find the amounts among tidy texts: their places, their signed numbers and their units."""
    parts = pc.extract_regex(texts, _AMOUNT)
    places = np.flatnonzero(parts.is_valid())
    a, before, b, number, c, after, d = parts.take(places).flatten()
    signs = pc.binary_join_element_wise(a, b, c, d, "").to_numpy(False)
    written = pc.binary_join_element_wise(before, after, " ").dictionary_encode()
    names = np.array([_unit(text) for text in written.dictionary.to_pylist()], object)
    units = names[np.asarray(written.indices)]
    negative = np.isin(signs, ["-", "\N{MINUS SIGN}", "()"])
    # An account shows zero as "$ -" and may put the minus last, but "-" and "2-" are no amounts.
    dash = np.asarray(pc.equal(number, "-"))
    grade = np.asarray(pc.and_(pc.equal(c, "-"), pc.utf8_is_digit(number))) & (units == "")
    money = np.array([is_currency(name) for name in names], bool)[np.asarray(written.indices)]
    sound = (negative | np.isin(signs, ["", "+"])) & ~grade & (money | ~dash)
    signed = pc.if_else(negative, pc.utf8_replace_slice(number, 0, 0, "-"), number)
    return places[sound], pc.if_else(dash, "0", signed).filter(sound), units[sound]


def is_currency(unit: str) -> bool:
    """Tell a currency's sign or code."""
    return bool(re.fullmatch(_CURRENCY, unit))


def is_unit(unit: str) -> bool:
    """Tell a unit that makes a number of any text, which ``months`` or the ``B`` of 12B do not."""
    return bool(re.fullmatch(f"|%|{_CURRENCY}|{_MEASURE}", unit))


def is_multiple(unit: str) -> bool:
    """Tell the thousands and millions of ``5k`` and ``$2m``."""
    return bool(re.fullmatch(rf"[kKMB]|bn|mn|(?:{_CURRENCY}) (?i:[kmb]|bn|mn|mm|.illion)", unit))


def _unit(text: str) -> str:
    unit = " ".join(text.split()).removesuffix(".")
    if re.fullmatch("[a-z]{2,}s", unit):  # 1 day, 2 days
        unit = unit[:-1]
    return _SAME.get(unit, unit)
