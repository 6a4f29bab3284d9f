import pytest

import bayesdecide as bd


@pytest.fixture(scope="session")
def groceries(public_data):
    return bd.read_baskets(public_data / "baskets" / "groceries.csv")


@pytest.fixture(scope="session")
def grocery_rules(groceries):
    return bd.apriori(groceries, min_support=0.001, min_confidence=0.5)
