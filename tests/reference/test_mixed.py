import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from bayeshiv.reference import fit_mixed


@pytest.fixture
def lines():
    """Unbalanced random lines. The last of the 31 subjects has no rows."""
    rng = np.random.default_rng(0)
    subject = rng.permutation(np.repeat(np.arange(30), rng.integers(1, 9, 30)))
    design = np.column_stack([np.ones(len(subject)), rng.uniform(0, 4, len(subject))])
    own = rng.multivariate_normal([5, -1], [[2, 0.5], [0.5, 0.6]], 30)
    return (design * own[subject]).sum(axis=1) + rng.normal(0, 0.5, len(subject)), design, subject


@pytest.mark.parametrize("reml", [False, True])
def test_a_balanced_design_gives_the_analysis_of_variance(reml):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(12, 1)) * 2 + rng.normal(size=(12, 5))
    ones = np.ones((60, 1))
    fit = fit_mixed(table.ravel(), ones, ones, np.repeat(np.arange(12), 5), reml=reml)
    within, between = table.var(axis=1, ddof=1).mean(), table.mean(axis=1).var(ddof=int(reml))
    assert_allclose(fit.coefficients, table.mean())
    assert_allclose(fit.sigma**2, within, rtol=1e-5)
    assert_allclose(fit.covariance, between - within / 5, rtol=1e-5)
    assert_allclose(fit.se, np.sqrt(between / 12), rtol=1e-5)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_fit_matches_the_dense_formulas(lines, diagonal):
    value, design, subject = lines
    fit = fit_mixed(value, design, design, subject, subjects=31, diagonal=diagonal)
    same = subject[:, None] == subject
    variance = same * (design @ fit.covariance @ design.T) + fit.sigma**2 * np.eye(len(value))
    residual = value - design @ fit.coefficients
    pull = np.linalg.solve(variance, residual)[:, None] * design @ fit.covariance
    assert fit.converged
    assert (fit.covariance[0, 1] == 0) == diagonal
    assert_allclose(fit.log_likelihood, multivariate_normal(cov=variance).logpdf(residual))
    assert_allclose(fit.effects, (np.arange(31)[:, None] == subject) @ pull, atol=1e-10)
    assert_allclose(
        np.linalg.inv(fit.coefficient_covariance), design.T @ np.linalg.solve(variance, design)
    )
    size = 5 if diagonal else 6
    assert_allclose(fit.aic, 2 * size - 2 * fit.log_likelihood)
    assert_allclose(fit.bic, np.log(len(value)) * size - 2 * fit.log_likelihood)


def test_the_time_unit_does_not_matter(lines):
    value, design, subject = lines
    years = fit_mixed(value, design, design, subject)
    days = fit_mixed(value, design * [1, 365], design * [1, 365], subject)
    assert_allclose(days.coefficients * [1, 365], years.coefficients, rtol=1e-6)
    assert_allclose(days.log_likelihood, years.log_likelihood)


def test_a_variance_may_be_zero():
    table = np.random.default_rng(0).normal(size=(12, 5))
    table -= table.mean(axis=1, keepdims=True)
    ones = np.ones((60, 1))
    fit = fit_mixed(table.ravel(), ones, ones, np.repeat(np.arange(12), 5))
    assert fit.converged
    assert fit.covariance[0, 0] < 1e-8


def test_collinear_columns_are_refused(lines):
    value, design, subject = lines
    with pytest.raises(ValueError, match="collinear"):
        fit_mixed(value, design[:, [0, 1, 1]], design, subject)


# nlme 3.1-162: coefficients, their SEs, the covariance's triangle, sigma and the log-likelihood.
NLME_ML = (
    [28.7857101, -1.224006084, -1.268084989],
    [0.2742188284, 0.198001222, 0.2504036138],
    [18.54219924, -0.3120413414, 2.136189277],
    3.878195668,
    -7166.396322,
)
NLME_REML = (
    [28.78658074, -1.223548261, -1.270166435],
    [0.2745880333, 0.1983242081, 0.2507382501],
    [18.60972286, -0.3193231938, 2.15457713],
    3.878309092,
    -7168.721957,
)


@pytest.mark.parametrize(("reml", "nlme"), [(False, NLME_ML), (True, NLME_REML)])
def test_macs_matches_nlme(real_data, reml, nlme):
    from bayeshiv.datasets import macs_cd4

    data = macs_cd4()
    time = data["time"].to_numpy(float)
    fixed = np.column_stack([np.ones(len(time)), time, time.clip(0)])
    value, subject = np.sqrt(data["cd4"].to_numpy(float)), pd.factorize(data["person"])[0]
    fit = fit_mixed(value, fixed, fixed[:, :2], subject, reml=reml)
    ours = fit.coefficients, fit.se, fit.covariance[np.triu_indices(2)], fit.sigma
    ours, theirs = np.hstack(ours), np.hstack(nlme[:4])
    assert_allclose(np.delete(ours, 7), np.delete(theirs, 7), rtol=1e-4)
    # The covariance is near zero, so it is judged as a correlation: nlme stops a little short of
    # the maximum, at a likelihood 4e-8 under ours, and its fourth digit differs by one.
    assert ours[7] == pytest.approx(theirs[7], abs=1e-4 * np.sqrt(theirs[6] * theirs[8]))
    assert fit.log_likelihood == pytest.approx(nlme[4], abs=1e-6)


def test_a_start_from_a_similar_fit_changes_nothing(lines):
    value, design, subject = lines
    ending = fit_mixed(value, design, design, subject).ending
    some = value[10:], design[10:], design[10:], subject[10:]
    cold, warm = fit_mixed(*some), fit_mixed(*some, start=ending)
    assert ending is not None
    assert warm.converged
    assert_allclose(warm.covariance, cold.covariance, rtol=1e-4)


def test_a_fit_with_no_subject_variance_is_no_start():
    value, ones = np.tile([-1.0, 0, 1], 10), np.ones((30, 1))
    assert fit_mixed(value, ones, ones, np.repeat(np.arange(10), 3)).ending is None
