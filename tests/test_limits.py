import numpy as np
import pandas as pd
import pytest

import bayesdecide as bd

ROWS = np.arange(6000)
TABLES = {
    "100 states": lambda: pd.DataFrame({"x": ROWS, "y": ROWS % 101}),
    "2,000.*merge": lambda: pd.DataFrame({"x": pd.Categorical(ROWS % 2001), "y": ROWS % 2}),
    "2,000.*features=": lambda: pd.DataFrame(np.eye(4, 2001)).assign(y=[0, 1] * 2),
    "3,202 .* 3,200": lambda: pd.DataFrame({"x": pd.Categorical(ROWS % 1601), "y": ROWS % 3}),
    "1,584 .* 1,500 beside": lambda: pd.DataFrame(np.eye(200, 16)).assign(y=ROWS[:200] % 100),
}


@pytest.mark.parametrize("message", TABLES)
def test_a_table_past_a_limit_is_refused(message):
    with pytest.raises(bd.LimitError, match=message):
        bd.fit(TABLES[message](), "y")


def test_a_basket_past_the_limit_is_refused():
    with pytest.raises(bd.LimitError, match="1,000,000"):
        bd.baskets([range(10**6 + 1)])
