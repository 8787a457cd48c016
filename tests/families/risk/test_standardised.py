import numpy as np
import pytest
from scipy.special import expit

import bayeshiv as bh
from bayeshiv.families.risk import standardised

COHORT = bh.datasets.simulated_failure(subjects=5000)


def everyones(design, draws, by, code):
    """The definition: every subject, under every draw of their imputation's share."""
    own = design.table.columns == by
    copies = [np.where(own, code, x) for x in design.copies]
    matrices = design.recipe.matrices(copies, design.table.index)
    shares = zip(np.array_split(draws, len(matrices)), matrices, strict=True)
    return np.concatenate([expit(x @ rows.T).mean(axis=1) for x, rows in shares])


@pytest.mark.parametrize(
    ("terms", "options", "by"),
    [
        ("cd4 + adherence + side_effects", {}, "route"),
        ("cd4 + adherence + side_effects", {}, "side_effects"),
        ("cd4 * sex", {}, "sex"),
        ("fsi + cd4", {"index": ["hb", "wbc"]}, "route"),
    ],
)
def test_the_mean_risk_is_that_of_every_subject(terms, options, by):
    model = bh.FailureRisk(f"failed ~ {terms} + route", imputations=2, **options)
    fit = model.fit(COHORT, seed=1, progress=False)
    draws = fit._some_draws()
    for code, found in enumerate(standardised.by_level(fit.design, draws, by).values()):
        exact = everyones(fit.design, draws, by, code)
        # Monte Carlo error moves an interval's end by about a tenth of an SD.
        assert np.quantile(np.abs(found - exact), 0.99) < 0.05 * exact.std()


def test_a_small_cohort_is_taken_whole():
    rng = np.random.default_rng(1)
    rows, draws = rng.normal(size=(300, 3)), rng.normal(size=(50, 3))
    exact = expit(draws @ rows.T).mean(axis=1)
    assert standardised.mean_risk(draws, rows, rng) == pytest.approx(exact)
