import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import bayesdecide as bd

OIL = {"drill": {"dry": 70, "wet": -50, "soaking": -200}, "walk away": 0}
OIL_PRIOR = {"dry": 0.5, "wet": 0.3, "soaking": 0.2}
OIL_TEST = {"dry": [0.6, 0.3, 0.1], "wet": [0.3, 0.4, 0.3], "soaking": [0.1, 0.4, 0.5]}


def normals(seed, draws=10_000, memory=0.0):
    noise = np.random.default_rng(seed).normal(size=(3, draws + 100))
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[:, 100:]


def normal_example(seed, **options):
    a, b, _ = normals(seed, **options)
    return {"new": 2 * b - (1 + a), "old": 0}, {"p1": 1 + a, "p2": 2 * b}


def even_draws(distribution, count=20_000):
    return distribution.ppf((np.random.default_rng(0).permutation(count) + 0.5) / count)


def assert_near(result, truth, errors=3):
    assert (abs(result.value - truth) <= errors * result.mcse).all(), (result, truth)


def sample_mean(p, n, rng):
    return rng.normal(p, n**-0.5)


def test_evpi_of_the_normal_example():
    losses = {"new": even_draws(stats.norm(-1, 5**0.5)), "old": 0}
    assert bd.evpi(losses).value == pytest.approx(0.4798107, abs=1e-4)


def test_the_regrets_of_two_beta_posteriors():
    rng = np.random.default_rng(1)
    losses = {"A": -rng.beta(11, 91, 400_000), "B": -rng.beta(16, 86, 400_000)}
    result, choice = bd.evpi(losses), bd.choose(losses)
    assert_near(result, 0.00357809)
    assert result.value == pytest.approx(choice.evpi.item())
    assert choice.p_best.sel(action="B") == pytest.approx(0.85328379, abs=0.002)
    assert np.ptp(choice.risk.values) + result.value == pytest.approx(0.05259770, abs=3e-4)


def test_the_cookie_cats_test_can_stop(public_data):
    players = pd.read_csv(public_data / "tables" / "cookie_cats.csv").groupby("version")
    kept, rng = players["retention_7"].agg(["sum", "size"]), np.random.default_rng(1)
    assert kept.to_numpy().tolist() == [[8502, 44700], [8279, 45489]]
    p = {gate: rng.beta(1 + k, 1 + n - k, 200_000) for gate, (k, n) in kept.iterrows()}
    losses = {gate: -draws for gate, draws in p.items()}
    assert bd.choose(losses).p_best[0] == pytest.approx(0.99922, abs=2e-4)
    assert bd.evpi(losses).value < 1e-6


def test_the_oil_well_tells_parameters_outcome_and_test_apart():
    assert bd.decide(OIL_PRIOR, OIL).risk.sel(action="drill") == pytest.approx(-20)
    perfect = bd.evpi(OIL_PRIOR, OIL)
    assert_allclose(perfect.to_dataarray(), [0, 0, 35, 0])
    by_result = {r: {s: row[r] for s, row in reversed(OIL_TEST.items())} for r in range(3)}
    labelled = xr.DataArray(pd.DataFrame(OIL_TEST), dims=["reading", "state"])[:, ::-1]
    for likelihood in (OIL_TEST, by_result, labelled):
        assert bd.evsi(OIL, prior=OIL_PRIOR, likelihood=likelihood).value == pytest.approx(12.5)


def test_knowing_the_outcome_with_draws_and_a_forbidden_action():
    bad = xr.DataArray([[0.0, 0.1], [0.0, 0.3]], coords={"obs": [7, 3]}, dims=["draw", "obs"])
    loss = {"approve": {"good": 0, "bad": np.inf}, "decline": {"good": 1, "bad": 0}}
    result = bd.evpi({"bad": bad}, loss)
    assert_allclose(result.outcome_value.sel(obs=[7, 3]), [0, 0.8])
    assert_allclose(result.value, 0)


@pytest.mark.parametrize(("name", "truth"), [("p1", 0.0833155), ("p2", 0.3955931)])
@pytest.mark.parametrize("memory", [0, 0.9])
def test_evppi_is_accurate_and_its_error_honest(name, truth, memory):
    examples = [normal_example(seed, memory=memory) for seed in range(100, 140)]
    results = xr.concat([bd.evppi(losses, p[name]) for losses, p in examples], "seed")
    errors = results.value - truth
    assert 0.7 < np.sqrt(((errors / results.mcse) ** 2).mean()) < 1.35
    assert memory or abs(errors).mean() < 0.01


def test_evppi_of_curves_interactions_and_labels():
    a, b, noise = normals(2)
    group = np.array(["x", "y", "z"])[np.digitize(a, stats.norm.ppf([1 / 3, 2 / 3]))]
    for gap, parameters, truth in [
        (a**2 - 1, a, 2 * stats.norm.pdf(1)),
        (np.sin(6 * np.pi * stats.norm.cdf(a)), a, 1 / np.pi),
        (a * b, {"a": a, "b": b}, 1 / np.pi),
        (np.where(group == "y", -1, 1), group, 1 / 3),
        (np.where((a > 0) == (b > 0), -1, 1), {"a": a > 0, "b": 1 * (b > 0)}, 1 / 2),
    ]:
        assert_near(bd.evppi({"act": gap + noise, "wait": 0}, parameters), truth)


def test_knowing_all_of_many_coefficients_behind_a_link_is_perfect_information():
    beta = np.random.default_rng(3).normal(0, 0.1, (4000, 60))
    losses = {"approve": 5 * special.expit(beta.sum(axis=1) - 3.5), "reject": 0.4}
    assert bd.evppi(losses, beta).value == pytest.approx(bd.evpi(losses).value.item(), rel=0.1)


@pytest.mark.parametrize("memory", [0, 0.95])
def test_an_irrelevant_parameter_is_worthless_even_at_a_tie(memory):
    draws = [normals(seed, 2000, memory) for seed in range(20)]
    values = [bd.evppi({"act": a, "wait": 0}, b).value for a, b, _ in draws]
    assert np.mean(values) < (0.02 if memory else 0.004)  # of an EVPI of 0.4
    assert bd.evppi({"act": draws[0][0], "wait": 0}, np.ones(2000)).value == 0


def test_evppi_ignores_units_draw_order_and_forbidden_actions():
    losses, p = normal_example(3, draws=2000)
    expected = bd.evppi(losses, p["p2"]).value.item()
    rescaled = {"new": 1e-9 * losses["new"] + 1, "old": 1, "never": np.inf}
    assert bd.evppi(rescaled, 1e8 - 1e6 * p["p2"]).value * 1e9 == pytest.approx(expected, rel=1e-3)
    frames = pd.DataFrame(losses), pd.DataFrame({"p2": p["p2"]}).sample(frac=1, random_state=1)
    assert bd.evppi(*frames).value == pytest.approx(expected)
    coords = {"chain": [0, 1], "draw": np.arange(1000)}
    new, p2 = (xr.DataArray(x.reshape(2, -1), coords) for x in (losses["new"], p["p2"]))
    assert bd.evppi({"new": new, "old": 0}, p2[::-1, ::-1].T).value == pytest.approx(expected)
    cases = {"new": new * xr.DataArray([1, 2], {"obs": ["u", "v"]}), "old": 0}
    assert_allclose(bd.evppi(cases, p2).value, [expected, 2 * expected])


def test_parameters_are_ranked_element_by_element():
    losses, p = normal_example(4)
    beta = xr.DataArray([p["p1"], p["p2"]], {"term": ["a", "b"]}, ["term", "sample"])
    ranked = bd.rank_parameters(losses, {"idle": normals(5)[0], "beta": beta})
    assert bd.to_frame(ranked).index.tolist() == ["beta[b]", "beta[a]", "idle"]
    assert_near(ranked, np.array([0.3955931, 0.0833155, 0]))
    assert_allclose(ranked.share, [0.82, 0.17, 0], atol=0.04)


def test_evsi_of_a_simulated_study():
    losses, p = normal_example(6, draws=50_000)
    result = bd.evsi(losses, p["p1"], simulate=sample_mean, n=[0, 10, 100], seed=1)
    assert_near(result, np.array([0, 0.0723251, 0.0821176]))
    again = bd.evsi(losses, p, simulate=lambda p, n, rng: sample_mean(p.p1, n, rng), n=10, seed=1)
    assert again.value == result.value.sel(n=10)


def exact_tosses(n, *coins):
    """Return the value of n tosses of each Beta coin, when the best coin is kept."""
    heads, chance, best = np.arange(n + 1), np.ones(()), np.zeros(())
    for a, b in coins:
        chance = np.multiply.outer(chance, stats.betabinom.pmf(heads, n, a, b))
        best = np.maximum.outer(best, (a + heads) / (a + b + n))
    return (chance * best).sum() - max(a / (a + b) for a, b in coins)


@pytest.mark.parametrize("n", [1, 10, 200, 100_000])
def test_more_tosses_of_one_coin_match_the_beta_binomial(n):
    p, heads = even_draws(stats.beta(3, 2)), np.arange(n + 1)
    truth = stats.betabinom.pmf(heads, n, 3, 2) @ np.maximum(0.55 - (3 + heads) / (5 + n), 0)
    value = bd.evsi({"bet": 0.55 - p, "pass": 0}, p, n=n, simulate="tosses").value
    assert value == pytest.approx(truth, rel=2e-3)


@pytest.mark.parametrize(("count", "n"), [(2, 30), (2, 1000), (3, 60)])
def test_more_tosses_of_several_coins(count, n):
    coins, rng = [(11, 91), (16, 86), (3, 20)][:count], np.random.default_rng(7)
    p = xr.DataArray(
        [rng.beta(*coin, 20_000) for coin in coins], {"coin": range(count)}, ["coin", "draw"]
    )
    result = bd.evsi(-p, p, n=n, simulate="tosses", action_dim="coin", seed=1)
    assert_near(result, exact_tosses(n, *coins))


def test_tosses_reveal_nothing_of_other_parameters():
    p, noise = even_draws(stats.beta(3, 2), 500), normals(8, 500)[0]
    assert bd.evsi({"bet": 0.5 + noise, "pass": 0}, p, n=10**9, simulate="tosses").value == 0


def test_the_best_sample_size():
    p = even_draws(stats.beta(2, 2), 2000)
    losses = {"bet": 1 - 2 * p, "pass": 0}
    plan = bd.sample_size(losses, p, simulate="tosses", cost=1, population=10_000, fixed_cost=50)
    gains = {0: 0.0}
    for n in range(1, 300):
        heads = np.arange(n + 1)
        value = stats.betabinom.pmf(heads, n, 2, 2) @ np.maximum(2 * (2 + heads) / (4 + n) - 1, 0)
        gains[n] = 10_000 * value - 50 - n
    assert gains[plan.best_n.item()] > max(gains.values()) - 3
    assert plan.net_gain.sel(n=plan.best_n) == pytest.approx(max(gains.values()), abs=4)
    assert (
        bd.sample_size(losses, p, simulate="tosses", cost=1, population=100, fixed_cost=20).best_n
        == 0
    )


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_more_information_is_worth_more(seed):
    rng = np.random.default_rng(seed)
    p, other = rng.beta(*rng.uniform(1, 5, 2), 2000), rng.normal(size=2000)
    losses = {a: rng.normal(size=4) @ [p - 0.5, np.sin(7 * p), other / 3, p * other] for a in "abc"}
    n = rng.integers(1, 50)
    partial, perfect = bd.evppi(losses, p), bd.evpi(losses)
    assert 0 <= partial.value <= perfect.value + 1e-12
    for simulate in ("tosses", lambda p, n, rng: rng.binomial(n, p)):
        study = bd.evsi(losses, p, n=n, simulate=simulate, seed=1)
        assert 0 <= study.value <= partial.value + 3 * np.hypot(study.mcse, partial.mcse)


X = np.linspace(0, 1, 200)
LOSSES = {"a": X, "b": 0.5}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bd.evppi(LOSSES, X[1:]), "one value for each draw"),
        (lambda: bd.evppi(LOSSES, xr.DataArray(X, dims="draw")), "Use the same draws"),
        (lambda: bd.evppi(LOSSES, {"t": np.where(X > 0, X, np.nan)}), "'t' is NaN.*sample=0"),
        (lambda: bd.evppi(LOSSES, {}), "No parameter"),
        (lambda: bd.evppi(LOSSES, np.ones((200, 201))), "the limit is 200"),
        (lambda: bd.evppi({"a": X[:5], "b": 0}, X[:5]), "at least 100"),
        (lambda: bd.evppi({"a": np.where(X > 0, X, np.inf), "b": 0}, X), "infinite at action='a'"),
        (lambda: bd.evpi({"a": np.inf}), "Every action"),
        (lambda: bd.evsi(LOSSES, X), "no one study"),
        (lambda: bd.evsi(LOSSES, 2 * X, n=3, simulate="tosses"), "chance of heads"),
        (lambda: bd.evsi(LOSSES, X, n=2.5, simulate="tosses"), "whole number"),
        (lambda: bd.evsi(LOSSES, X, simulate=lambda p, n, rng: 1.0), "simulated result"),
        (lambda: bd.evsi(OIL, prior=OIL_PRIOR, likelihood={"Dry": [1]}), "'Dry'.*'dry'"),
        (lambda: bd.evsi(OIL, prior=OIL_PRIOR, likelihood=OIL_TEST | {"wet": [0.3]}), "'wet'"),
        (lambda: bd.sample_size(LOSSES, X, cost=-1), "cost is -1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_numbers_held_as_objects_are_numbers():
    x = np.random.default_rng(1).normal(size=4000)
    result = bd.evppi({"act": x, "wait": 0}, x.astype(object))
    assert abs(result.value - (2 * np.pi) ** -0.5) < 3 * result.mcse < 0.05
