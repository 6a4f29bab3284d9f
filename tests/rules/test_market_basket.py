from examples import market_basket


def test_the_example_finds_its_three_habits(capsys):
    market_basket.main()
    printed = capsys.readouterr().out
    credible = printed.split("Credible rules")[1].split("Suggestions")[0]
    assert all(second in credible for _, second, _ in market_basket.HABITS)
    assert "product" not in credible
    assert "rule: send." in printed


def test_the_example_reads_a_file(tmp_path, capsys):
    (tmp_path / "shop.csv").write_text(30 * "tea,jam\n" + 70 * "oil\n")
    market_basket.main(str(tmp_path / "shop.csv"))
    assert "100 baskets give 2 rules, of which 2 are credible" in capsys.readouterr().out
