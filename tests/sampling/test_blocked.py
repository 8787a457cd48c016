import warnings
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshiv as bh
from bayeshiv.results import diagnostics
from bayeshiv.sampling import blocked
from bayeshiv.sampling.chain import Chain

MODEL = bh.ViralDecay(covariance="diagonal")
PLAN = bh.schedule(12, [0, 2, 7, 14, 28, 56], time_unit="day", limit=400, upper_limit=3e5)
COHORT = MODEL.simulate(PLAN, seed=1)


@contextmanager
def too_short_to_converge():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.ConvergenceWarning)
        yield


def brief(**options):
    with too_short_to_converge():
        return MODEL.fit(COHORT, **{"draws": 50, "ess": 1, "progress": False} | options)


def test_the_seed_fixes_the_draws_and_one_that_was_chosen_is_kept():
    first = brief()
    again = brief(seed=int(first.idata.attrs["seed"]))
    assert first.idata["posterior"].equals(again.idata["posterior"])
    assert not brief(seed=1).draws().equals(brief(seed=2).draws())


def test_chains_start_further_apart_than_the_posterior(monkeypatch):
    starts, sample = [], blocked.sample

    def watched(density, positions, *others):
        values = [density.call("constrain", x, out=np.empty(len(x))) for x in positions]
        starts.append(pd.DataFrame(values, columns=density.layout.population))
        return sample(density, positions, *others)

    monkeypatch.setattr(blocked, "sample", watched)
    with too_short_to_converge():
        fit = MODEL.fit(MODEL.simulate(seed=1), seed=1, chains=16, draws=50, ess=1, progress=False)
    ratio = starts[0].std() / fit.draws().std()
    assert ratio[["P1", "lambda1", "P2", "lambda2", "sigma"]].min() > 1, ratio


def interrupt_after(monkeypatch, draws):
    """Ctrl-C reaches the main thread while it waits for the chains."""
    wait, store_status, seen = blocked.wait, blocked._Store.status, []

    def status(store):
        seen.append(min(store.contents[1]))
        if seen[-1] >= draws:
            raise KeyboardInterrupt
        return store_status(store)

    monkeypatch.setattr(blocked, "wait", lambda futures, timeout: wait(futures, timeout=0.001))
    monkeypatch.setattr(blocked._Store, "status", status)


def test_ctrl_c_keeps_the_draws_made_so_far(monkeypatch):
    whole = brief(seed=1, chains=2, draws=8000)
    interrupt_after(monkeypatch, 10)
    fit = brief(seed=1, chains=2, draws=8000)
    made = fit.idata["posterior"].sizes["draw"]
    assert 10 <= made < 8000
    assert "Sampling was interrupted." in fit.notes
    for name in ("P1", "subject_P2"):
        np.testing.assert_array_equal(
            fit.idata["posterior"][name], whole.idata["posterior"][name][:, :made]
        )


def test_ctrl_c_in_warm_up_is_passed_on(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(blocked, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        brief(seed=1)


@pytest.mark.parametrize("draws", [10, 11])
def test_a_run_that_is_never_enough_ends_at_the_cap_evenly_thinned(monkeypatch, draws):
    sample, run, clock, sweep_of = blocked.sample, Chain.run, Counter(), {}

    def counted(chain, count, thin=1, **options):
        record = run(chain, count, thin, **options)
        for effects in chain.density.unpack(record.effects):
            # Scouts are chains too, with sweeps of their own.
            clock[id(chain)] += thin
            sweep_of[effects[:, 0].astype(np.float32).tobytes()] = clock[id(chain)]
        return record

    monkeypatch.setattr(Chain, "run", counted)
    monkeypatch.setattr(blocked, "MOST_THINNING", 8)
    monkeypatch.setattr(blocked, "sample", lambda *a: sample(*a[:4], lambda _: False, a[5]))
    with pytest.warns(bh.ConvergenceWarning, match="Try"):
        idata = MODEL.fit(COHORT, seed=1, chains=1, draws=draws, progress=False).idata
    assert idata.attrs["thin"] == 8
    sweeps = [sweep_of[row.tobytes()] for row in idata["posterior"]["subject_P1"].values[0]]
    assert np.diff(sweeps).tolist() == [8] * (draws - 1)


def test_ranks_of_the_truth_are_uniform():
    """Simulation-based calibration, with the likelihood among the quantities ranked."""
    model = MODEL.with_priors(
        {
            "P1": bh.Prior("Normal", mu=11.5, sigma=0.7),
            "P2": bh.Prior("Normal", mu=7, sigma=0.7),
            "lambda1": bh.Prior("LogNormal", mu=-1, sigma=0.25),
            "lambda2": bh.Prior("Normal", mu=0.03, sigma=0.01),
            "sigma": bh.Prior("LogNormal", mu=-1.2, sigma=0.3),
            **{f"sd_{name}": bh.Prior("HalfNormal", sigma=1) for name in ("P1", "P2")},
            "sd_lambda1": bh.Prior("HalfNormal", sigma=0.06),
            "sd_lambda2": bh.Prior("HalfNormal", sigma=0.015),
        }
    )
    ranks = []
    for seed, truth in model.draw_prior(PLAN, 100, seed=1).iterrows():
        cohort = model.simulate(PLAN, truth, seed=seed)
        with too_short_to_converge():
            fit = model.fit(cohort, seed=1000 + seed, chains=2, draws=100, ess=1, progress=False)
        rank = (fit.draws() < truth).mean().to_dict()
        rows, posterior = fit.design.rows["decay"], fit.idata["posterior"]

        def likelihood(own, sigma, rows=rows):
            mean = MODEL.submodels()[0].stage.curve(
                np, rows.time, *(x[..., rows.subject] for x in own)
            )
            z = (rows.value - mean) / sigma
            measured = stats.norm.logpdf(z) - np.log(sigma)
            return np.where(rows.side, stats.norm.logcdf(-rows.side * z), measured).sum(axis=-1)

        names = ["P1", "lambda1", "P2", "lambda2"]
        true = [cohort.subjects[f"true_{name}"].to_numpy() for name in names]
        drawn = [posterior[f"subject_{name}"].values for name in names]
        for name, x, value in zip(names, drawn, true, strict=True):
            rank[f"subject_{name}"] = (x[..., 0] < value[0]).mean()
        fits = likelihood(drawn, posterior["sigma"].values[..., None])
        ranks.append(rank | {"likelihood": (fits < likelihood(true, truth["sigma"])).mean()})
    ranks = pd.DataFrame(ranks)
    assert ranks.apply(lambda x: stats.kstest(x, "uniform").pvalue).min() > 0.01 / ranks.shape[1]
    # Intervals that are all a little too wide or narrow show first in the pooled spread.
    assert ranks.to_numpy().var() == pytest.approx(1 / 12, rel=0.1)


@pytest.mark.slow
def test_nuts_on_the_plain_graph_gives_the_same_posterior():
    # These priors keep the SDs from 0, where NUTS would diverge.
    sds = {"sd_P1": 1.2, "sd_lambda1": 0.07, "sd_P2": 1.2, "sd_lambda2": 0.015}
    model = MODEL.with_priors({k: bh.Prior("Gamma", mu=v, sigma=v / 3) for k, v in sds.items()})
    fits = [
        model.fit(COHORT, seed=1, sampler=sampler, progress=False)
        for sampler in ("blocked", "nuts")
    ]
    assert set(fits[0].idata["posterior"]) == set(fits[1].idata["posterior"])
    for name in [*fits[0].design.names, *fits[0].design.effect_names, "z_lambda1"]:
        pair = [fit.idata["posterior"][name].values.reshape(4, 1000, -1)[..., 0] for fit in fits]
        low, high = np.quantile(pair, [0.05, 0.95])
        for measure in (lambda x: x, lambda x: 1.0 * (x < low), lambda x: 1.0 * (x > high)):  # noqa: B023
            values = measure(np.array(pair, float))
            gap = abs(np.diff(values.mean(axis=(1, 2)))[0])
            assert gap < 4 * np.hypot(*diagnostics.mean_error(values)), name


@pytest.mark.slow
def test_nuts_starts_with_a_covariate_on_a_centred_effect():
    table = COHORT.visits[["subject", "time", "log10_viral_load"]]
    cohort = bh.Cohort(
        table.assign(arm=pd.factorize(table["subject"])[0] % 2),
        time_unit="day",
        log10_viral_load="log10_viral_load",
        confirm=["pile"],
    )
    model = bh.ViralDecay(covariance="diagonal", covariates={"P1": "arm"})
    with too_short_to_converge():
        fit = model.fit(cohort, seed=1, sampler="nuts", chains=2, draws=100, progress=False)
    assert fit.idata["posterior"]["P1~arm"].std() > 0.1
