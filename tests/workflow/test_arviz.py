import gc
import pickle
import weakref

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayeshiv as bh
from bayeshiv.families import scoring
from bayeshiv.families.risk import posterior

# ArviZ's own forest plot calls it.
pytestmark = pytest.mark.filterwarnings("ignore:Dataset.to_array is deprecated")


@pytest.fixture(scope="module")
def loaded(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("saved") / "fit.nc")
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        assert "log_likelihood" not in tree.children
    return bh.load(path)


def test_dimensions_are_named(fit):
    assert not [d for node in fit.idata.subtree for d in node.dims if "dim_" in d]


def test_summaries_and_plots(fit, loaded):
    names = fit.design.names[:2]
    plt.switch_backend("agg")
    means = az.summary(loaded.idata, var_names=names, round_to="none")["mean"]
    expected = np.hstack([fit.idata["posterior"][name].mean(["chain", "draw"]) for name in names])
    np.testing.assert_allclose(means, expected)
    for plot in (az.plot_trace_dist, az.plot_pair, az.plot_forest):
        figure = plot(loaded.idata, var_names=names).viz["figure"].item()
        assert any(axes.has_data() for axes in figure.axes)
        plt.close(figure)


def test_loo_is_by_subject_with_the_effects_integrated_out(fit, loaded, recwarn):
    loo = az.loo(loaded.idata, pointwise=True)
    assert loo.elpd_i.dims == ("subject",)
    assert list(loo.elpd_i["subject"].values) == list(fit.model.scorer(fit).subjects)
    if fit.model.scorer(fit).name == "elpd":
        # With the effects left in, each subject would count for a parameter or more.
        assert loo.p < 1.5 * len(fit.design.names)
        assert not recwarn.list


def test_loo_agrees_with_cross_validate(fitted):
    for fit in map(fitted, ("decay", "risk")):
        ours = bh.cross_validate(fit, refits=0).by_subject["score"]
        np.testing.assert_allclose(az.loo(fit.idata, pointwise=True).elpd_i, ours, atol=0.02)


def test_each_quantile_has_its_own_likelihood(fitted):
    fit = fitted("quantile")
    whole, median, lower = (x.idata["log_likelihood"] for x in (fit, fit.at(0.5), fit.at(0.25)))
    xr.testing.assert_identical(whole.to_dataset(), median.to_dataset())
    assert list(lower.data_vars) == ["working_marginal_at_0.25"]


def test_the_likelihood_waits_until_it_is_read(fitted, monkeypatch, tmp_path):
    model, cohort = fitted("risk").model, fitted("risk").cohort
    scorer, calls = type(model.scorer(fitted("risk"))), []
    compute = scorer.log_likelihood
    monkeypatch.setattr(scorer, "log_likelihood", lambda self: calls.append(1) or compute(self))
    fit = model.fit(cohort, seed=1, progress=False)
    fit.save(tmp_path / "fit.nc")
    copies = bh.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))
    az.summary(fit.idata), repr(fit.idata), fit.idata._repr_html_()
    assert not calls
    values = fit.idata["log_likelihood"]["marginal"]
    np.testing.assert_array_equal(values[1, :5, [3, 1]], values.values[1, :5][:, [3, 1]])
    assert len(calls) == 1
    for copy in copies:
        np.testing.assert_array_equal(copy.idata["log_likelihood"]["marginal"], values)


def test_a_fit_is_freed_without_waiting_for_the_collector(fitted):
    gc.disable()
    try:
        fit = weakref.ref(scoring.with_log_likelihood(fitted("decay")))
        assert fit() is None
    finally:
        gc.enable()


def test_a_large_cohort_is_scored_at_fewer_draws(fitted, monkeypatch):
    monkeypatch.setattr(type(bh.FailureRisk("y ~ x").scorer(None)), "most_cells", 1500 * 800)
    values = scoring.with_log_likelihood(fitted("risk")).idata["log_likelihood"]["marginal"]
    assert values.values.shape == (4, 200, 1500)


def test_a_recalibrated_fit_has_no_likelihood(fitted):
    fit = fitted("risk").recalibrated(bh.datasets.simulated_failure(subjects=1500), seed=1)
    assert "log_likelihood" not in scoring.with_log_likelihood(fit).idata.children
    with pytest.raises(bh.DataError, match="recalibration"):
        bh.cross_validate(fit)


def test_imputations_do_not_hide_autocorrelation():
    rng, draws, memory = np.random.default_rng(1), np.zeros((10, 4, 300)), 0.6
    for k in range(1, 300):
        draws[..., k] = memory * draws[..., k - 1] + rng.normal(size=(10, 4))
    truth = draws.size * (1 - memory) / (1 + memory)
    assert az.ess(posterior._in_runs(draws)) == pytest.approx(truth, rel=0.3)


def test_imputations_are_told_apart_in_both_layouts(fitted):
    fit = fitted("risk")
    draws = fit.idata["posterior"]["cd4"].values
    apart = posterior.by_imputation(fit.idata, draws)
    np.testing.assert_array_equal(posterior._in_runs(apart), draws)
    alternating = np.moveaxis(apart, 0, 2).reshape(draws.shape)
    older = fit.idata.drop_nodes("sample_stats")
    np.testing.assert_array_equal(posterior.by_imputation(older, alternating), apart)
