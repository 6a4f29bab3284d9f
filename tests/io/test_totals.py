import numpy as np
import pandas as pd
import pytest

from bayesdecide.io import delimited
from bayesdecide.io.tables import iter_table, read_table


def book(rows):
    rng = np.random.default_rng(rows)
    return pd.DataFrame(
        {
            "home": rng.choice(["own", "rent"], rows),
            "income": rng.lognormal(7, 1, rows).round(2),
            "years": rng.integers(1, 30, rows),
        }
    )


def sums(cases, label):
    return pd.DataFrame([[label, round(cases.income.sum(), 2), cases.years.sum()]], None, [*cases])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 20_000)
    return tmp_path / "table.csv"


@pytest.mark.parametrize("rows", [12, 5000])
@pytest.mark.parametrize("label", ["Total", "Jumlah", "المجموع", ""])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_a_last_row_of_sums_is_left_out(path, rows, label, style):
    cases = book(rows)
    text = pd.concat([cases, sums(cases, label)]).to_csv(index=False, **style)
    path.write_text(text + "\nSource: the bank\n" * (label == "Total"), encoding="utf-8")
    assert read_table(path).income.values.tolist() == cases.income.tolist()
    pieces = iter_table(path, rows=700, columns=["home"], categorical={"home": ["own", "rent"]})
    assert sum(piece.sizes["obs"] for piece in pieces) == rows
    assert read_table(path, totals=False).sizes["obs"] == rows + 1


def test_sums_of_money_below_ids_and_beside_a_mean(path):
    rows = [f'{at},"${1000 + at:,}.50",{at}%' for at in range(1, 5)]
    path.write_text("\n".join(["id,amount,rate", *rows, 'Grand total,"$4,012.00",2.5%']))
    assert read_table(path, index="id").obs.values.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("missing", ["", "NA"])
def test_several_sums_below_a_few_cases(path, missing):
    rows = ["own,1.5,-20,31,0", "rent,-2.25,45,47,0", "own,3.5,-12,52,4", "own,-1.5,8,28,0"]
    path.write_text("\n".join(["home,a,b,c,d", *rows, f"{missing},1.25,21,158,4"]))
    assert read_table(path).sizes["obs"] == next(iter_table(path)).sizes["obs"] == 4


def means(cases, label):
    row = [label, round(cases.income.mean(), 2), round(cases.years.mean(), 1)]
    return pd.DataFrame([row], None, [*cases], object)


@pytest.mark.parametrize("rows", [4, 5000])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_a_last_row_of_means_is_no_case(path, rows, style):
    cases = book(rows).astype({"years": float})

    def save(*below):
        pd.concat([cases, *below]).infer_objects().to_csv(path, index=False, **style)
        return path

    assert read_table(save(means(cases, "Average"))).sizes["obs"] == rows
    assert sum(piece.sizes["obs"] for piece in iter_table(path, rows=700)) == rows
    for label in ("Keskiarvo", ""):
        with pytest.raises(ValueError, match=rf"Row {rows + 1}, .*--totals"):
            read_table(save(means(cases, label)))
    assert read_table(save(means(cases, cases.home[0]))).sizes["obs"] == rows + 1


@pytest.mark.parametrize("below", [["Average", "Total"], ["Total", "Average"], ["Mean", "Max"]])
def test_several_rows_of_statistics_are_named(path, below):
    cases = book(30)
    rows = [(sums if label == "Total" else means)(cases, label) for label in below]
    pd.concat([cases, *rows]).to_csv(path, index=False)
    with pytest.raises(ValueError, match=r"Row 31, .*delete it"):
        read_table(path)


def test_subtotals_under_one_label_are_named(path):
    top, bottom = book(6), book(7)
    parts = [top, sums(top, "Subtotal"), bottom, sums(bottom, "Subtotal")]
    pd.concat(parts).to_csv(path, index=False)
    with pytest.raises(ValueError, match="Row 7, "):
        read_table(path)


def test_sums_in_a_workbook(tmp_path):
    cases = book(10)
    pd.concat([cases, sums(cases, None)]).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_table(tmp_path / "a.xlsx").sizes["obs"] == 10


@pytest.mark.parametrize("rows", [30, 5000])
def test_sums_elsewhere_are_named(path, rows):
    cases = book(rows)
    top, bottom, total = cases[:10], cases[10:], sums(cases, "Alle")
    for row, parts in {
        1: [total, cases],
        11: [top, sums(top, "Nord"), bottom, sums(bottom, "Süd"), total],
        rows + 1: [cases, total, cases[:1].assign(home="Mittel")],
    }.items():
        pd.concat(parts).to_csv(path, index=False)
        with pytest.raises(ValueError, match=rf"Row {row}, .*--no-totals"):
            next(iter_table(path))


@pytest.mark.parametrize(
    "text",
    [
        "name,claims\n" + "".join(f"P{n},{int(n % 4 == 0)}\n" for n in range(32)) + "Zoe,8\n",
        "id,a,b\n" + "".join(f"c{n},{n % 2},{1 - n % 2}\n" for n in range(16)) + "c16,8,8\n",
        "payee,paid\nrent,100\nfood,200\ncar,300\nTotal Wine,600\n",
        "day,text,sum\n" + "2024-01-02,till,101.37\n" * 9 + "2024-01-03,to the bank,912.33\n",
        "name,x,y\nAl,10,1\nBo,30,2\nTotal (2 loans),41,\n",
    ],
)
def test_a_row_that_may_be_either_is_neither_dropped_nor_kept(path, text):
    path.write_text(text)
    with pytest.raises(ValueError, match="--no-totals"):
        read_table(path)


def test_what_may_be_chance_is_asked_about(path):
    path.write_text("name,amount\nAl,100\nBo,200\nCy,300\nDi,600\n")
    with pytest.raises(ValueError, match=r"--totals.*--no-totals"):
        read_table(path)
    assert read_table(path, totals=True).amount.values.tolist() == [100, 200, 300]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,10\n2,20\n3,30\n",
        "grade,x\ngood,1\npoor,2\naverage,7\n",
        "grade,x\n" + "good,1\n" * 60 + "average,1\n" * 2,
        "home,n\nown,100\nrent,200\nown,300\nrent,600\n",
        "home,n,age\nown,100,31\nrent,200,45\nown,300,28\nother,600,52\n",
        "brand,litres\nTotal,30\nShell,41\nTotal,25\n",
        "dose\n" + "".join(f"{2**n}\n" for n in range(12)),
        "id,x\n1,5\n2,7\n3,\n",
        "name,x\nSum Li,4\nAl,1\nBo,3\n",
        "x\n" + "1\n-1\n" * 15 + "1\n1\n",
        "day,gain\n"
        + "".join(f"d{n},{g}0\n" for n, g in enumerate([5, -3, 7, -9, 4, 2, -1, 3, -4, 4])),
        "a,b\n" + "1,0\n" * 3 + "3,0\n",
    ],
)
def test_cases_that_happen_to_add_up_are_kept(path, text):
    path.write_text(text)
    assert read_table(path).sizes["obs"] == text.count("\n") - 1
