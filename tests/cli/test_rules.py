import pandas as pd
import pytest

from bayesdecide.cli import main

THRESHOLDS = ["--min-support", "0.1", "--min-confidence", "0.75"]


@pytest.fixture
def shop(tmp_path):
    path = tmp_path / "shop.csv"
    path.write_text(30 * "tea,jam\n" + 10 * "tea\n" + 60 * "oil\n")
    return str(path)


def test_rules_are_written(shop, tmp_path, capsys):
    out = tmp_path / "rules.csv"
    assert main(["rules", shop, *THRESHOLDS, "--consequent", "jam", "-o", str(out)]) == 0
    assert pd.read_csv(out).to_dict("records") == [
        {
            "antecedent": "{tea}",
            "consequent": "{jam}",
            "count": 30,
            "support": 0.3,
            "confidence": 0.75,
            "lift": 2.5,
        }
    ]
    assert "from 100 baskets" in capsys.readouterr().out


def test_the_best_rules_are_printed(shop, capsys):
    flags = ["--top", "1", "--by", "confidence", "--credible", "--prune", "--min-confidence", "0"]
    assert main(["rules", shop, *flags]) == 0
    names, row = (line.split() for line in capsys.readouterr().out.splitlines())
    assert row[:6] == ["jam", "tea", "30", "0.3", "1", "2.5"]
    assert {"lift_ci_lower", "q_value"} <= set(names)


@pytest.mark.parametrize(
    ("text", "flags", "rule"),
    [
        ("id,sku\n1,a\n1,b\n2,b\n", ["--basket", "id", "--item", "sku"], ["a", "b"]),
        ("home,risk\nown,low\nrent,low\nrent,high\n", ["--table"], ["home=own", "risk=low"]),
    ],
)
def test_tables(tmp_path, capsys, text, flags, rule):
    (tmp_path / "table.csv").write_text(text)
    assert main(["rules", str(tmp_path / "table.csv"), *THRESHOLDS, *flags]) == 0
    assert rule in [line.split()[:2] for line in capsys.readouterr().out.splitlines()]


def test_no_rules_still_give_a_file(shop, tmp_path):
    out = tmp_path / "rules.csv"
    assert main(["rules", shop, "--min-count", "99", "--min-confidence", "1", "-o", str(out)]) == 0
    assert out.read_text() == "antecedent,consequent,count,support,confidence,lift\n"


def test_mistakes_give_one_message(shop, capsys):
    for flags, message in [
        ([*THRESHOLDS, "-o", shop], "also an input"),
        (["--min-support", "5", "--min-confidence", "0.5"], "min_count"),
    ]:
        assert main(["rules", shop, *flags]) == 1
        assert message in capsys.readouterr().err


def test_groceries(public_data, tmp_path):
    flags = ["--min-support", "0.001", "--min-confidence", "0.5", "-o", str(tmp_path / "out.csv")]
    assert main(["rules", str(public_data / "baskets" / "groceries.csv"), *flags]) == 0
    frame = pd.read_csv(tmp_path / "out.csv")
    assert len(frame) == 5_668
    assert frame.antecedent[0] == "{Instant food products, soda}"


def test_a_basket_named_by_two_columns(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("who,day,sku\n1,mon,a\n1,tue,b\n2,mon,a\n2,mon,b\n")
    flags = ["rules", str(tmp_path / "a.csv"), *THRESHOLDS, "--basket", "who", "--basket", "day"]
    assert main([*flags, "--item", "sku"]) == 0
    assert "from 3 baskets" in capsys.readouterr().err
    assert main([*flags, "--item", "sku", "--item", "day"]) == 1
    assert "one column of items" in capsys.readouterr().err


@pytest.mark.parametrize(("flag", "rules"), [("--credible", 0), ("--ignore-size", 12)])
def test_size_explains_rules_unless_it_is_ignored(tmp_path, capsys, flag, rules):
    (tmp_path / "a.csv").write_text(
        50 * "a,b,c\na,b,d\na,c,d\nb,c,d\n" + 200 * "a\nb\nc\nd\n" + 2000 * "e\n"
    )
    limits = ["--min-count", "5", "--min-confidence", "0", "--max-length", "2"]
    assert main(["rules", str(tmp_path / "a.csv"), *limits, flag]) == 0
    assert capsys.readouterr().err.startswith(f"{rules} rules")
