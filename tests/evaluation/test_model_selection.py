from examples import model_selection


def test_the_example_underfits_fits_and_overfits(capsys):
    table = model_selection.main()
    low, right, high = (table.loc[degree] for degree in model_selection.DEGREES)
    assert low["training"] > right["training"] > high["training"]
    assert right["test"] < 1.5 * model_selection.NOISE**2 < min(low["test"], high["test"]) / 1.5
    assert table["leave-one-out"].idxmin() == right.name
    assert f"picks degree {right.name}" in capsys.readouterr().out
