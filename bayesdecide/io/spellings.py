"""Which texts in a column are one label."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable

import pandas as pd

from ..core.errors import listing, plain
from .cells import label_text, tidy_list
from .options import option

# How spreadsheets in other languages save False and True.
_BOOLEAN_WORDS = ("FALSCH FAUX FALSO ONWAAR", "WAHR VRAI VERDADERO VERDADEIRO VERO WAAR")


def merge_spellings(column: str, counts: Counter[str], case: str | None) -> dict[str, str]:
    """Map each rarer spelling of a label to its commonest: ``Own`` and ``own.`` to ``own``."""
    if case == "keep":
        return {}
    groups = defaultdict(list)
    for text, _ in counts.most_common():
        groups[_folded(text)].append(text)
    merged: dict[str, str] = {}
    for key, (usual, *others) in groups.items():
        if others and case is None and not (_is_word(key) and all(map(_is_cased, groups[key]))):
            raise ValueError(
                f"Column {column!r} holds {listing([usual, *others])}, which may be one label or "
                f"several. Pass {option('case', 'merge')} or {option('case', 'keep')}."
            )
        merged |= dict.fromkeys(others, usual)
    return merged


class KnownLabels:
    """Labels of any type, such as a model's, to be found from their text in a file."""

    def __init__(self, labels: Collection[Hashable], case: str | None) -> None:
        values = [plain(label) for label in labels if pd.isna(label) is not True]
        texts = tidy_list([str(value) for value in values])
        # As in Python, True is 1.
        self._exact = {
            str(kind(v)).lower(): v for v in values if v in (0, 1) for kind in (int, bool)
        }
        # A spreadsheet saves 01234 as 1234, and TRUE in its own language.
        codes = {text: v for text, v in zip(texts, values, strict=True) if text.isdecimal()}
        if len(set(map(len, codes))) == 1:
            self._exact |= {text.lstrip("0") or "0": v for text, v in codes.items()}
        self._exact |= {
            w: v for v in values if isinstance(v, bool) for w in _BOOLEAN_WORDS[v].split()
        }
        self._exact |= dict(zip(map(label_text, texts), values, strict=True))
        self._exact |= dict(zip(texts, values, strict=True))
        keys = [_folded(text) for text in texts]
        uses = Counter(keys)
        self._loose = {
            key: value
            for key, value in zip(keys, values, strict=True)
            if uses[key] == 1 and (case == "merge" or (case is None and _is_word(key)))
        }

    def find(self, text: str, default: Hashable) -> Hashable:
        """Return the known label that a tidied text stands for, or else `default`."""
        for spelling in (text, label_text(text)):
            if spelling in self._exact:
                return self._exact[spelling]
        if number := re.fullmatch(r"-?\d+[.,]\d+", text):
            label = self._exact.get(label_text(float(number[0].replace(",", "."))))
            if isinstance(label, int | float):
                return label
        return self._loose.get(_folded(text), default)


def respelt[Name: Hashable](name: Name, names: Iterable[Name]) -> Name:
    """Return the one of `names` that differs from `name` in letter case at most, or else `name`."""
    alike = [other for other in names if str(other).casefold() == str(name).casefold()]
    return alike[0] if len(alike) == 1 else name


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def _is_cased(text: str) -> bool:
    """Return whether each word is in lower, upper or title case, unlike an id such as ``aXb``."""
    return all(
        word in (word.lower(), word.upper(), word.title()) for word in re.split(r"[\W_]", text)
    )


def _is_word(key: str) -> bool:
    """Return whether this is a word or phrase, and not a case-sensitive code such as ``x7Bq``."""
    if key in ("y", "n", "no", "m", "f"):
        return True
    return len(set(key)) > 2 and not re.fullmatch(r"(?=.*\d)[^\W_]+", key)
