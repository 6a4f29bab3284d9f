import re

from examples import ab_test, loan_portfolio


def test_the_ab_test_stops_only_when_tossing_is_dear(capsys, monkeypatch):
    ab_test.main()
    assert "Toss more: " in capsys.readouterr().out
    monkeypatch.setattr(ab_test, "PAIR", 1e4)
    ab_test.main()
    assert "Stop: no further test" in capsys.readouterr().out


def test_the_loan_portfolio_keeps_its_limits_at_a_price(capsys):
    loan_portfolio.main()
    printed = capsys.readouterr().out.replace(",", "")
    lent, reviews = map(int, re.search(r"lends (\d+) and reviews (\d+)", printed).groups())
    assert 0.99 * loan_portfolio.BUDGET < lent <= loan_portfolio.BUDGET
    assert reviews == loan_portfolio.REVIEWS
    names = ["no limits", "within limits", "approve all"]
    risks = [float(re.search(rf"{name} +(\S+)", printed)[1]) for name in names]
    assert risks == sorted(risks)
