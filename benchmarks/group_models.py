"""Hierarchical models of public data, each of which can be written centred or not.

Fixed effects are Normal(0, 5), on standardised numeric columns. Each group has a Normal effect,
whose scale is HalfNormal(1).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from harness import DATA


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA / "groups" / f"{name}.csv.gz")


def standardised(column: pd.Series) -> pd.Series:
    return (column - column.mean()) / column.std()


def predictor(fixed: list[Any], groups: pd.DataFrame, centred: bool) -> Any:
    design = np.column_stack([np.ones(len(groups)), *fixed]).astype(float)
    total = design @ pm.Normal("beta", 0, 5, shape=design.shape[1])
    for name, column in groups.items():
        codes, levels = pd.factorize(column, sort=True)
        scale = pm.HalfNormal(f"{name}_scale", 1)
        effect = pm.Normal(f"{name}_effect", 0, scale if centred else 1, shape=len(levels))
        total += (effect if centred else scale * effect)[codes]
    return total


def dummies(column: pd.Series) -> pd.DataFrame:
    return pd.get_dummies(column, drop_first=True)


def normal(mean: Any, observed: pd.Series) -> None:
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=observed.to_numpy(float))


def radon(centred: bool) -> None:
    d = read("radon_mn")
    normal(predictor([d.floor_measure, d.log_uppm], d[["county_idx"]], centred), d.log_radon)


def contraception(centred: bool) -> None:
    d = read("Contraception")
    age = standardised(d.age)
    logit = predictor([age, age**2, d.urban == "Y", dummies(d.livch)], d[["district"]], centred)
    pm.Bernoulli("y", logit_p=logit, observed=(d.use == "Y").to_numpy(int))


def verbagg(centred: bool) -> None:
    d = read("VerbAgg")
    logit = predictor([standardised(d.Anger), d.Gender == "M"], d[["id", "item"]], centred)
    pm.Bernoulli("y", logit_p=logit, observed=(d.r2 == "Y").to_numpy(int))


def election88(centred: bool) -> None:
    d = read("election88")
    fixed = [d.black, d.female, d.black * d.female, standardised(d.v_prev_full)]
    logit = predictor(fixed, d[["age", "edu", "age_edu", "state", "region_full"]], centred)
    pm.Bernoulli("y", logit_p=logit, observed=d.y.to_numpy())


def grouseticks(centred: bool) -> None:
    d = read("grouseticks")
    log_rate = predictor(
        [standardised(d.HEIGHT), dummies(d.YEAR)], d[["BROOD", "LOCATION"]], centred
    )
    pm.Poisson("y", pm.math.exp(log_rate), observed=d.TICKS.to_numpy())


def chem97(centred: bool) -> None:
    d = read("Chem97")
    mean = predictor([standardised(d.gcsescore), d.gender == "F"], d[["lea", "school"]], centred)
    normal(mean, standardised(d.score))


def sleepstudy(centred: bool) -> None:
    d = read("sleepstudy")
    days, (codes, subjects) = standardised(d.Days).to_numpy(), pd.factorize(d.Subject)
    factor = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.HalfNormal.dist(1, shape=2))[0]
    if centred:
        effects = pm.MvNormal("effects", 0, chol=factor, shape=(len(subjects), 2))
    else:
        effects = pm.Normal("effects", shape=(len(subjects), 2)) @ factor.T
    mean = predictor([days], d[[]], centred) + effects[codes, 0] + effects[codes, 1] * days
    normal(mean, standardised(d.Reaction))


def cbpp(centred: bool) -> None:
    d = read("cbpp")
    logit = predictor([dummies(d.period)], d[["herd"]], centred)
    pm.Binomial("y", d["size"].to_numpy(), logit_p=logit, observed=d.incidence.to_numpy())


def insteval(centred: bool) -> None:
    d = read("InstEval")
    normal(predictor([d.service], d[["s", "d"]], centred), d.y)


def model(write: Callable[[bool], None], centred: bool = False) -> pm.Model:
    with pm.Model() as built:
        write(centred)
    return built


EIGHT = (radon, contraception, verbagg, election88, grouseticks, chem97, sleepstudy, cbpp)
