import pytest

from examples import clustering, salary, three_classes


def test_salary_on_the_pay_table(capsys):
    salary.main()
    assert "P(>50K) lies between 0." in capsys.readouterr().out


def test_salary_on_adult_beats_the_commoner_class(public_data, capsys):
    salary.main(*(public_data / "tables" / name for name in ("adult.data", "adult.test")))
    error = capsys.readouterr().out.split("16,281 held-out people: ")[1]
    assert float(error.strip("%\n")) < 23.6


@pytest.mark.filterwarnings("ignore:The rows fit several")
def test_clustering_finds_three_colours_and_two_shapes(capsys):
    clustering.main()
    printed = capsys.readouterr().out
    assert "By colour: 3 clusters" in printed
    assert "By shape: 2 clusters" in printed


def test_three_classes_rejects_the_doubtful_and_the_unfamiliar(capsys):
    three_classes.main()
    last = [line.split()[-2:] for line in capsys.readouterr().out.splitlines()[-3:]]
    assert last == [["False", "small"], ["False", "reject"], ["True", "reject"]]
