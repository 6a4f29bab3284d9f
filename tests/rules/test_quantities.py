import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesdecide as bd
from tests.rules.reference import as_lists, as_sets

ITEMS = ["tea", "jam", "oil", "rice"]
BOUGHT = pd.DataFrame(np.random.default_rng(0).poisson(0.6, (40, 4)), columns=ITEMS)
LISTS = [[item for item in ITEMS if row[item]] for _, row in BOUGHT.iterrows()]
SETS = {"min_count": 1}


@pytest.mark.parametrize(
    "table",
    [BOUGHT, BOUGHT / 4, BOUGHT.replace(0, np.nan), dd.from_pandas(BOUGHT, 3),
     BOUGHT.assign(tea=BOUGHT.tea > 0), BOUGHT.mask((BOUGHT == 0) & np.eye(40, 4, dtype=bool), -1)],
)  # fmt: skip
def test_quantities_are_purchases(table):
    with pytest.warns(UserWarning, match="quantities"):
        assert as_sets(bd.itemsets(table, **SETS)) == as_sets(bd.itemsets(LISTS, **SETS))


def test_bins_still_give_an_item_for_each_cell():
    assert "tea=0" in bd.baskets(BOUGHT, bins=9)["item"]


def test_one_new_row_of_quantities_gets_its_suggestions():
    rules = bd.apriori(5 * [["tea", "jam"]], min_count=1, min_confidence=1)
    row = pd.DataFrame({"tea": [3], "jam": [0]})
    assert bd.recommend(rules, row)["item"].values.tolist() == ["jam"]


@pytest.mark.parametrize("table", [BOUGHT, BOUGHT.clip(upper=1)])
@pytest.mark.filterwarnings("ignore:The table seems")
def test_a_row_of_sums_is_no_basket(table):
    summed = pd.concat([table, table.sum().to_frame("Summe").T])
    for data, item in [(summed, None), (summed.to_numpy(), ITEMS)]:
        with pytest.warns(UserWarning, match="row of sums"):
            assert as_lists(bd.baskets(data, item=item)) == LISTS


def test_a_small_basket_that_adds_up_is_kept():
    rows = np.array([[1, 0], [1, 0], [0, 1], [0, 0], [2, 1]])
    assert as_lists(bd.baskets(rows, item=["tea", "jam"]))[-1] == ["tea", "jam"]


@pytest.mark.parametrize("label", ["Total", "Yhteensä", "1002 Total"])
def test_sums_in_a_long_table(label):
    rows = [("1001", "tea"), ("1002", "jam"), (label, None), ("1003", None)]
    with pytest.warns(UserWarning, match=label):
        found = bd.baskets(pd.DataFrame(rows, columns=["id", "sku"]), basket="id", item="sku")
    assert as_lists(found) == [["tea"], ["jam"], []]


@pytest.mark.parametrize("line", ["Total,7", "Total", "合計,3,7", "Grand total: 3 baskets"])
def test_sums_below_a_file_of_baskets(tmp_path, line):
    (tmp_path / "shop.csv").write_text(3 * "tea,jam\n" + line, encoding="utf-8")
    with pytest.warns(UserWarning, match="row of sums"):
        assert as_lists(bd.read_baskets(tmp_path / "shop.csv")) == 3 * [["tea", "jam"]]


@pytest.mark.parametrize("line", ["Total cereal", "Total,tea", "tea,7", "oil", "dim sum"])
def test_a_last_basket_is_kept(tmp_path, line):
    (tmp_path / "shop.csv").write_text(3 * "tea,jam\n" + line)
    assert as_lists(bd.read_baskets(tmp_path / "shop.csv"))[-1] == line.split(",")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (BOUGHT.reset_index(names="order"), "'order' seems to name the baskets"),
        ((BOUGHT > 0).rename("no. {}".format).reset_index(), "seems to name the baskets"),
        (BOUGHT.assign(All=BOUGHT.sum(axis=1)), "'All' is the sum"),
        (BOUGHT.to_numpy(), "quantities"),
        (BOUGHT.to_numpy().tolist(), "quantities"),
    ],
)
def test_what_would_be_mined_into_nonsense_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        bd.baskets(data)


@pytest.mark.parametrize("header", [None, True])
def test_a_file_of_quantities_is_not_read_as_lines(tmp_path, header):
    BOUGHT.to_csv(tmp_path / "shop.csv", index=False)
    with pytest.raises(ValueError, match="--table"):
        bd.read_baskets(tmp_path / "shop.csv", header=header)


def test_results_are_not_mined_again():
    found, rules = bd.itemsets(LISTS, **SETS), bd.apriori(LISTS, **SETS, min_confidence=0)
    frame = bd.to_frame(found)
    for data in (found, rules, frame, frame["items"], frame[["items"]], bd.to_frame(rules)):
        with pytest.raises(ValueError, match="baskets themselves"):
            bd.apriori(data, min_count=1, min_confidence=0)
