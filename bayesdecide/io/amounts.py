"""Numbers with a unit or in accounting style: ``$1,200``, ``(300.50)``, ``83.7%``, ``39.1 mm``."""

import re

import numpy as np
import pyarrow as pa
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
    rf"^(?P<open>[(+−-]?) ?(?P<before>{_CURRENCY}|[A-Z]{{3}} |R |) ?(?P<sign>[(+−-]?) ?"  # noqa: RUF001
    r"(?P<number>(?:\d(?:[\d.,' ]*\d)?|[.,]\d+)[)-]?) ?"
    rf"(?P<after>%|{_CURRENCY}|m[23]|{_WORD}|)(?P<close>\)?)$"
)
_NEGATIVE = r"^(?:\((.*)\)|(.*)-|\x{2212}(.*))$"
_UNIT_SYNONYMS = {"EUR": "€", "GBP": "£", "USD": "$", "US$": "$", "$ USD": "$", "sqft": "sq ft"}


def split_amounts(texts: pa.Array) -> tuple[pa.Array, NDArray[np.object_]]:
    """Split each text into a signed number and a unit. Both are "" if it is not an amount."""
    # An account shows zero as "$ -" and may put the minus last, but "-" and "2-" are no amounts.
    texts = pc.replace_substring_regex(texts, rf"^({_CURRENCY}) ?-$|^- ?({_CURRENCY})$", r"\1\2 0")
    texts = pc.replace_substring_regex(texts, r"^\d+-$", "")
    parts = (part.fill_null("") for part in pc.extract_regex(texts, _AMOUNT).flatten())
    opening, before, sign, number, after, closing = parts
    signed = pc.binary_join_element_wise(opening, sign, number, closing, "")
    written = pc.binary_join_element_wise(before, after, " ").dictionary_encode()
    units = np.array([_standard_unit(text) for text in written.dictionary.to_pylist()], object)
    return pc.replace_substring_regex(signed, _NEGATIVE, r"-\1\2\3"), units[written.indices]


def is_currency(unit: str) -> bool:
    """Return whether `unit` is a currency's symbol or code."""
    return bool(re.fullmatch(_CURRENCY, unit))


def is_unit(unit: str) -> bool:
    """Return whether `unit` always marks a number. ``months`` and the ``B`` of 12B do not."""
    return bool(re.fullmatch(f"|%|{_CURRENCY}|{_MEASURE}", unit))


def is_name(unit: str) -> bool:
    """Return whether `unit` looks like a street or a place, as in ``27 Main``."""
    usual = "(year|month|week|day|hour|min(ute)?|sec(ond)?|mile|point|unit|euro|dollar)s?"
    named = len(unit) > 2 and unit[0].isupper() and not is_unit(unit)
    return named and not re.fullmatch(usual, unit.lower())


def is_multiple(unit: str) -> bool:
    """Return whether `unit` stands for thousands or millions, as in ``5k`` and ``$2m``."""
    return bool(re.fullmatch(rf"[kKMB]|bn|mn|(?:{_CURRENCY}) (?i:[kmb]|bn|mn|mm|.illion)", unit))


def _standard_unit(text: str) -> str:
    unit = " ".join(text.split()).removesuffix(".")
    if re.fullmatch("[a-z]{2,}s", unit):  # 1 day, 2 days
        unit = unit[:-1]
    return _UNIT_SYNONYMS.get(unit, unit)
