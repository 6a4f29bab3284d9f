import gc
import sys

import numpy as np
import pytest

import bayesdecide as bd
from bayesdecide.rules.tuples import label_tuples


@pytest.mark.parametrize(
    ("labels", "width", "dtype"),
    [(5, 5, np.int16), (64, 9, np.int16), (128, 70, np.int16), (129, 9, np.int16),
     (40_000, 100, np.int32)],
)  # fmt: skip
def test_tuples_equal_plain_python(labels, width, dtype):
    rng, names = np.random.default_rng(0), [f"item {at}" for at in range(labels)]
    codes = np.array([rng.choice(labels, width, replace=False) for _ in range(200)], dtype)
    codes[np.arange(width) >= rng.integers(0, width + 1, (200, 1))] = -1
    expected = [tuple(names[code] for code in sorted(row) if code >= 0) for row in codes]
    assert label_tuples(codes, names).tolist() == expected


def test_tuples_own_their_labels_and_release_them():
    label = frozenset({"tea"})
    before = sys.getrefcount(label)
    tuples = label_tuples(np.zeros((250_000, 1), np.int16), [label])
    held = sys.getrefcount(label) - before
    assert gc.is_tracked(tuples[-1]) == gc.is_tracked(label)
    del tuples
    assert (held, sys.getrefcount(label)) == (250_000, before)


def test_a_large_frame_holds_ordinary_tuples_and_its_own_numbers():
    found = bd.itemsets([list("abcdefghijk")], min_count=1)
    frame = bd.to_frame(found)
    assert frame["items"].map(type).eq(tuple).all()
    assert (frame["items"] == ("a", "k")).sum() == 1
    assert frame["items"].str.len().tolist() == frame["length"].tolist()
    assert frame["items"].explode().value_counts().to_dict() == dict.fromkeys("abcdefghijk", 1024)
    assert "('a', 'k')" in frame.to_csv()
    frame.loc[0, ["count", "support"]] = 0
    assert found["count"].min() == found.support.min() == 1


def test_codes_without_a_label_are_refused():
    found = bd.itemsets([list("abcdefghijk")], min_count=1)
    with pytest.raises(ValueError, match="no label"):
        bd.to_frame(found.assign_coords(members=found.members + 1))
