import os
import signal
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdecide as bd
from bayesdecide.cli import main
from bayesdecide.families.scorecard import likelihood as scorecard_likelihood
from bayesdecide.inference import likelihood

CASES = bd.simulate_loans(300, seed=2).assign_coords(obs=np.arange(300)[::-1] + 1000)


def money(cases):
    amount = cases["amount"]
    costs = {"approve": {"good": -0.1 * amount, "bad": 0.5 * amount}, "decline": 0}
    return bd.loss_table(costs, reject=-20)


@pytest.fixture(scope="module")
def fit():
    return bd.fit(bd.simulate_loans(500, seed=1), "status", seed=1)


@pytest.mark.parametrize("chunks", [300, 77, (1, 0, 298, 1)])
def test_deciding_is_lazy_and_equals_the_eager_result(fit, no_compute, chunks):
    cases = CASES.chunk(obs=chunks)
    eager = fit.decide(CASES, money(CASES), prior="uniform")
    with no_compute():
        results = [
            fit.decide(cases, money(cases), prior="uniform"),
            fit.decide(cases, money(CASES).sortby("obs"), prior="uniform"),
            bd.decide(fit.predict(cases, prior="uniform"), money(cases)),
            bd.decide(fit.cases(cases, prior="uniform"), money(cases)),
        ]
    for result in results:
        assert result["decision"].chunks
        xr.testing.assert_identical(
            result.compute(), eager[list(result)].assign_attrs(result.attrs)
        )
    assert repr(bd.summary(results[0])) == repr(bd.summary(eager))


def test_draws_chunked_any_way(fit, no_compute):
    bad = fit.predict(CASES).sel(state="bad", drop=True)
    loss = bd.zero_one_table(["good", "bad"], reject=0.2)
    with no_compute():
        result = bd.decide({"bad": bad.chunk(obs=64, draw=300)}, loss)
    xr.testing.assert_identical(result.compute(), bd.decide({"bad": bad}, loss))


def test_labels_are_checked_at_once_and_values_when_computed(fit, no_compute):
    cases = CASES.chunk(obs=100)
    with no_compute(), pytest.raises(ValueError, match="'Bad'"):
        fit.decide(cases, {"go": {"good": 0, "Bad": 1}})
    with no_compute(), pytest.raises(ValueError, match="lacks"):
        fit.decide(cases.drop_vars("age"), money(cases))
    gappy = money(cases.assign(amount=cases["amount"].where(cases["obs"] != 1005)))
    for data in (cases, CASES):
        with pytest.raises(ValueError, match="obs=1005"):
            fit.decide(data, gappy).compute()


def test_portfolio_and_evaluate_reduce_by_partition(fit):
    cases = CASES.chunk(obs=77)

    def policies(table):
        return {
            "bayes": fit.decide(table, money(table)),
            "all": "approve",
            "odd": ["approve", "decline"] * 150,
        }

    eager, lazy = (fit.portfolio(t, money(t), policies(t), seed=1) for t in (CASES, cases))
    xr.testing.assert_allclose(lazy, eager, rtol=1e-10)
    eager, lazy = (bd.evaluate(fit, t, money(t)) for t in (CASES, cases))
    xr.testing.assert_allclose(lazy, eager, rtol=1e-10)


def test_losses_stay_lazy(fit, no_compute):
    cases = CASES.chunk(obs=77)
    p = fit.predict(cases)
    with no_compute():
        lazy = [bd.losses.log(cases["status"], p), bd.losses.squared(cases["age"], 40)]
    xr.testing.assert_allclose(lazy[0].compute(), bd.losses.log(CASES["status"], p.compute()))
    np.testing.assert_allclose(lazy[1], (CASES["age"] - 40) ** 2)


@pytest.mark.parametrize(("model", "states"), [("additive", 2), ("logistic", 3)])
def test_a_fit_over_partitions_has_the_eager_draws(monkeypatch, tmp_path, model, states):
    for module in (likelihood, scorecard_likelihood):
        monkeypatch.setattr(module, "PART_ROWS", 256)
    loans = bd.simulate_loans(600, seed=1)
    if states == 3:
        loans["status"] = loans["status"].where(loans["age"] < 55, "retired")
    with dask.config.set(scheduler="sync"):
        chunked = bd.fit(loans.chunk(obs=111), "status", model=model, seed=1)
        chunked.save(tmp_path / "fit.nc", data=True)
    eager = bd.fit(loans, "status", model=model, seed=1)
    xr.testing.assert_identical(chunked.idata, eager.idata)
    xr.testing.assert_equal(bd.load(tmp_path / "fit.nc").data, eager.data)


def test_commands_on_a_cluster_write_what_they_write_alone(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("loans").mkdir()
    for at in range(2):
        bd.to_frame(bd.simulate_loans(150, seed=at)).to_parquet(f"loans/{at}.parquet", index=False)
    Path("loss.csv").write_text("action,good,bad\napprove,0,0.5 * amount\ndecline,0.1 * amount,0\n")
    for tag, flags in [("alone", ""), ("cluster", f"--scheduler {client.scheduler.address}")]:
        for line in [
            f"fit loans --target status --model logistic -o {tag}.nc",
            f"decide {tag}.nc loans --loss loss.csv --prior uniform -o {tag}-decisions.csv",
            f"evaluate {tag}.nc loans --loss loss.csv --prior bad=0.1 -o {tag}-costs.csv",
            f"rules loans --table --min-count 30 --min-confidence 0.5 -o {tag}-rules.csv",
        ]:
            assert main(f"{line} {flags}".split()) == 0, capsys.readouterr().err
    for name in ("decisions", "costs", "rules"):
        pd.testing.assert_frame_equal(
            pd.read_csv(f"cluster-{name}.csv"), pd.read_csv(f"alone-{name}.csv")
        )


def test_a_worker_killed_part_way_changes_nothing(client, fit, tmp_path):
    def kill_once(block, block_id=None):
        if block_id == (5,) and not (flag := tmp_path / "killed").exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    cases = CASES.chunk(obs=30)
    cases["age"].data = cases["age"].data.map_blocks(kill_once, meta=np.empty(0))
    result = fit.decide(cases, money(cases)).compute()
    assert (tmp_path / "killed").exists()
    xr.testing.assert_identical(result, fit.decide(CASES, money(CASES)))
