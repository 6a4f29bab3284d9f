"""Reading a file with a basket on each line."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from ..core.blocks import map_blocks
from ..core.errors import listing, warn
from ..io import sheets
from ..io.atomic import FilePath
from ..io.cells import MISSING_CODES, tidy_list
from ..io.formats import format_of, table_suffix
from ..io.notes import NOTE
from ..io.options import BLANKS, Options, option
from ..io.reader import about_file
from ..io.spellings import merge_spellings
from ..io.totals import is_total, mentions_total
from .basket_codes import NEWLINE, CodedBaskets, Tokens, join, merge, recode, tokenize
from .basket_lists import encode_lists
from .basket_text import (
    find_separator,
    is_one_cell_a_line,
    quoted_rows,
    split_preamble,
    text_blocks,
)
from .quantities import warn_of_sums

type Cleaner = Callable[[list[str]], list[str | None]]

_MIN_BLOCK, _MAX_BLOCK = 1 << 20, 1 << 23
_SAMPLE_LINES, _MANY_BASKETS = 200, 100
_HEADING = re.compile(
    r"(?i)(items?|products?|articles?|baskets?|transactions?|column|col|v|x)(\(s\))?[ _.]?\d*"
)
_NUMBER = re.compile(r"-?\d[\d.,]*")
_COUNTED = re.compile(r": *\d")
_TITLE = re.compile(r"(?i)\b(baskets|transactions|purchases|orders|exported|export of|report)\b")
_ONE_HOT_VALUES = ({"0", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"}, {"f", "t"}, {"x"})
_IF_A_TABLE = (
    "If the file has a row for each item bought, name its two columns with basket and item "
    "(--basket, --item). For any other table use read_table (--table)."
)


def read_lines(path: FilePath, options: Options) -> CodedBaskets:
    """Read a basket from each line or spreadsheet row that holds an item."""
    with about_file(path) as file:
        if format_of(file) == "netcdf":
            raise ValueError(f"A file of this format holds a table. {_IF_A_TABLE}")
        read = _read_sheet if table_suffix(file) in sheets.SUFFIXES else _read_delimited
        coded = read(file, options)
        if options.header is None:
            coded = _without_titles(coded)
        coded = _without_empty_lines(coded)
        if options.header:
            coded = _lines(coded, min(coded.size, 1), coded.size)
        if coded.size <= (1 if options.totals else 0):
            raise ValueError("The file holds no baskets.")
        coded = _merge_spellings(coded, options.case)
        coded = _without_sums(_without_note(coded), options.totals)
        if options.header is None:
            _refuse_header(coded)
        if options.header is not False:
            _refuse_table(coded, options.header)
        return coded


def _read_sheet(path: Path, options: Options) -> CodedBaskets:
    options.refuse("A workbook", "encoding")
    rows = sheets.cell_values(path, options.sheet)[options.skip :]
    texts = [[sheets.cell_text(value, ".") for value in row] for row in rows]
    filled = [[cell for cell in row if cell] for row in texts]
    filled = [[] if row and row[0].startswith(("# ", "% ")) else row for row in filled]
    if all(len(row) < 2 for row in filled) and re.search("[,;|]", "".join(map("".join, filled))):
        if options.sep is None:
            raise ValueError(
                "Each row has a single cell, which may be one item or a whole basket. "
                f"Name the mark between items, as in {option('sep', ',')}."
            )
        filled = ["".join(row).split(options.sep) for row in filled]
    _refuse_quantities(filled[:_SAMPLE_LINES], options.header)
    return _relabel(encode_lists(filled), _cleaner(options, {}))


def _read_delimited(path: Path, options: Options) -> CodedBaskets:
    """Hold one block of text at a time, and the codes. The first block decides the separator."""
    options.refuse("A text file", "sheet")
    blocks = text_blocks(path, options)
    first, names, declared = split_preamble(next(blocks, b"\n"))
    if not options.sep and is_one_cell_a_line(first):
        first, blocks = first.replace(b'"', b""), (text.replace(b'"', b"") for text in blocks)
    sep = options.sep or declared or (BLANKS if names else find_separator(first, path))
    if sep == "\t" and not options.sep and _only_numbers(first):
        sep = BLANKS
    top = first[:_MIN_BLOCK].decode(errors="ignore").replace('"', "").split("\n", _SAMPLE_LINES)
    _refuse_quantities([line.split(sep) for line in top[:-1] if line], options.header)
    clean, parts, lines = _cleaner(options, names), [], 0
    for text in chain([first], blocks):
        parts.append(_read_block(text, sep, clean, lines))
        lines += parts[-1].size
    return parts[0] if len(parts) == 1 else join(parts)


def _read_block(text: bytes, sep: str, clean: Cleaner, above: int) -> CodedBaskets:
    if sep == BLANKS:
        text = text.replace(b"\t", b" ")
    if b'"' in text:
        return _relabel(encode_lists(quoted_rows(text, sep, above)), clean)
    size = min(max(len(text) // 8, _MIN_BLOCK), _MAX_BLOCK)
    starts = (text.find(NEWLINE, at) + 1 for at in range(size, len(text), size))
    spans = list(pairwise(dict.fromkeys([0, *starts, len(text)])))

    def scan(span: tuple[int, int]) -> Tokens:
        return tokenize(memoryview(text)[slice(*span)], ord(sep))

    return merge(list(map_blocks(scan, spans, label="Reading")), clean)


def _only_numbers(text: bytes) -> bool:
    return not text.translate(None, b"0123456789 \t\n")


def _cleaner(options: Options, names: dict[str, str]) -> Cleaner:
    """Return a function that tidies words, applies SPMF's `names`, and drops missing ones."""
    missing_codes = {"", *map(str, MISSING_CODES if options.missing is None else options.missing)}

    def clean(words: list[str]) -> list[str | None]:
        if names:
            words = [names.get(word, word) for word in words]
        if not "".join(words).isdecimal():
            # With a missing value among them, the codes 1 and 2 get saved as 1.0 and 2.0.
            words = [
                word[:-2] if word.endswith(".0") and word[:-2].isdecimal() else word
                for word in tidy_list(words)
            ]
        return [None if word in missing_codes else word for word in words]

    return clean


def _relabel(coded: CodedBaskets, rename: Cleaner) -> CodedBaskets:
    renumber, labels = pd.factorize(np.array(rename(coded.labels.tolist()), dtype=object))
    return recode(coded.starts, coded.codes, labels, renumber)


def _without_empty_lines(coded: CodedBaskets) -> CodedBaskets:
    return coded._replace(starts=coded.starts[np.append(True, np.diff(coded.starts) > 0)])


def _without_titles(coded: CodedBaskets) -> CodedBaskets:
    """Drop top lines that share no item with the rest, if an empty line or a word marks them."""
    lengths = np.diff(coded.starts[:_SAMPLE_LINES])
    filled = np.flatnonzero(lengths)
    blank_follows = np.diff(filled) > 1  # for each filled line, whether an empty one follows
    titles, all_titles = 0, True
    for at, line in enumerate(filled[:-2][:5]):
        codes = coded.codes[coded.starts[line] : coded.starts[line + 1]]
        text = ", ".join(coded.labels[codes])
        is_code = not at and not re.search(r" |[^\W\d]{4}", text)
        if len(codes) > 2 or (coded.counts[codes] > 1).any() or is_code:
            break
        all_titles = all_titles and len(codes) == 1 and bool(_TITLE.search(text))
        if all_titles or (blank_follows[at] and not blank_follows[at + 1 :].any()):
            titles = at + 1
    if not titles:
        return coded
    left_out = coded.labels[coded.codes[: coded.starts[filled[titles]]]]
    warn(f"A title is no basket. Left out: {listing(left_out)}. header=False keeps it.")
    return _lines(coded, filled[titles], coded.size)


def _without_note(coded: CodedBaskets) -> CodedBaskets:
    """Drop a last line such as ``Source: the tills``."""
    last = coded.codes[coded.starts[-2] : coded.starts[-1]]
    is_note = (
        coded.size > 1 and (coded.counts[last] == 1).all() and NOTE.match(coded.labels[last[0]])
    )
    return _lines(coded, 0, coded.size - 1) if is_note else coded


def _without_sums(coded: CodedBaskets, totals: bool | None) -> CodedBaskets:
    """Drop a last line of totals."""
    if totals is None:
        totals = coded.size > 2 and _ends_in_sums(coded)
        if totals:
            warn_of_sums([coded.labels[coded.codes[coded.starts[-2]]]])
    return _lines(coded, 0, coded.size - 1) if totals else coded


def _ends_in_sums(coded: CodedBaskets) -> bool:
    """Return whether the last line is totals: numbers after a word that no basket has."""
    last = coded.codes[coded.starts[-2] : coded.starts[-1]]
    word, *rest = coded.labels[last].tolist()
    if coded.counts[last[0]] > 1 or not all(map(_NUMBER.fullmatch, rest)):
        return False
    # "Total cereal" is an item, but not "Total: 12".
    if is_total(word) or (mentions_total(word) and (rest or _COUNTED.search(word))):
        return True
    numbers = sum(map(bool, map(_NUMBER.fullmatch, coded.labels))) if rest else 0
    if not rest or numbers > len(rest) or (coded.counts[last] > 1).any():
        return False
    if coded.size > _MANY_BASKETS and {str(coded.size - 1), str(coded.starts[-2])} & {*rest}:
        return True  # it counts the baskets or their items
    raise ValueError(
        f"The last line, {listing([word, *rest])}, has the only numbers in the file. Pass "
        f"{option('totals', True)} if it holds totals, or {option('totals', False)} for a basket."
    )


def _lines(coded: CodedBaskets, start: int, stop: int) -> CodedBaskets:
    """Return the baskets from `start` to `stop`, without the items that none of them holds."""
    rest = recode(coded.starts[start : stop + 1], coded.codes, coded.labels)
    used = rest.counts > 0
    return recode(rest.starts, rest.codes, rest.labels[used], np.where(used, used.cumsum() - 1, -1))


def _refuse_header(coded: CodedBaskets) -> None:
    """Refuse a first line that shares no item with the rest, where few lines are like that."""
    first = coded.codes[: coded.starts[1]]
    words = coded.labels[first].tolist()
    # pandas numbers the columns, and the rows too, so that these numbers come again.
    counting = len(words) > 1 and words == [*map(str, range(len(words)))]
    ends = coded.labels[coded.codes[coded.starts[2:_SAMPLE_LINES] - 1]]
    counting = counting and 2 * sum(map(str.isdecimal, ends)) < len(ends)
    if coded.size < 2 or ((coded.counts[first] > 1).any() and not counting):
        return
    isolated = np.maximum.reduceat(coded.counts[coded.codes], coded.starts[:-1].astype(int)) == 1
    named = sum(bool(_HEADING.fullmatch(word)) for word in words) >= len(words) / 2
    if counting or (isolated[1:].mean() < (0.5 if named else 0.05) and (named or coded.size > 4)):
        raise ValueError(
            f"The first line, {listing(word[:30] for word in words)}, looks like a header or a "
            f"title. Pass {option('header', True)} to pass over it, skip=N (--skip N) for several "
            f"lines, or {option('header', False)} if it is a basket. {_IF_A_TABLE}"
        )


def _refuse_quantities(lines: list[list[str]], header: bool | None) -> None:
    """Refuse a column for each item: no basket lists the item 0 over and over."""
    zeros = sum(line.count("0") + line.count("0.0") > 1 for line in lines)
    if header is not False and 2 * zeros > len(lines) > 3:
        raise ValueError(
            "Most lines repeat the number 0, as in a one-hot table or one of quantities. Read it "
            f"with read_table (--table). If these are items, pass {option('header', False)}."
        )


def _refuse_table(coded: CodedBaskets, header: bool | None) -> None:
    """Refuse lines whose cells are not items: the values of a one-hot table, or whole baskets."""
    lines = [
        coded.labels[coded.codes[a:b]].tolist() for a, b in pairwise(coded.starts[:_SAMPLE_LINES])
    ]
    if len(lines) < 3:
        return
    one_hot = len(coded.labels) < 3 and any(
        {label.lower() for label in coded.labels} <= pair for pair in _ONE_HOT_VALUES
    )
    if one_hot and (header or len(lines) > 20):
        problem = f"The only items are {listing(coded.labels)}, as in a one-hot table."
        remedy = "Read it with read_table (--table)"
    elif _hold_whole_baskets(lines):
        problem = f"A cell seems to hold a whole basket, as in {listing(lines[0])}."
        remedy = "Split that column into lists and pass those to baskets, or save an item a cell"
    elif _are_purchases(lines):
        problem = f"Each line is a number and a word, as in {listing(lines[0])}."
        remedy = _IF_A_TABLE.removesuffix(".")
    else:
        return
    raise ValueError(f"{problem} {remedy}. If these are items, pass {option('header', False)}.")


def _are_purchases(lines: list[list[str]]) -> bool:
    """Return whether this is a long table: a basket's number, which recurs, and one item."""
    pairs = all([*map(str.isdecimal, line)] == [True, False] for line in lines)
    return pairs and len({line[0] for line in lines}) < len(lines)


def _hold_whole_baskets(lines: list[list[str]]) -> bool:
    """Return whether lines hold lists in brackets, or an id and a quoted list of items."""
    if all(line[-1].endswith(("]", "}")) for line in lines):
        return any(word.count("[") != word.count("]") or "{" in word for word in chain(*lines))
    ids = all(len(line) <= 2 for line in lines) and len({line[0] for line in lines}) == len(lines)
    return ids and 3 * sum("," in line[-1] for line in lines) > len(lines) > 4


def _merge_spellings(coded: CodedBaskets, case: str | None) -> CodedBaskets:
    labels = coded.labels.tolist()
    # Folding all the labels in one go shows that most files have nothing to merge.
    joined = "\0".join([*labels, ""])
    folded = unicodedata.normalize("NFKC", joined).casefold().replace(".\0", "\0")
    if folded == joined or len(set(folded.split("\0"))) > len(labels):
        return coded
    counts = Counter(dict(zip(labels, coded.counts.tolist(), strict=True)))
    usual = merge_spellings("item", counts, case)
    return _relabel(coded, lambda words: [usual.get(word, word) for word in words])
