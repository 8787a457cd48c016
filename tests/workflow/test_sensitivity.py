import pytest

import bayeshiv as bh
from bayeshiv.checks.prior_sets import scaled
from bayeshiv.names import flattened
from bayeshiv.sampling.compiler import program


def nudged(fit):
    """Other values for every prior. One coefficient's also pulls it up by half its SD."""
    priors = {name: scaled(x, 0.9) for name, x in fit.model.priors_on(fit.cohort).items()}
    rows = fit.summary().join(fit.parameters["kind"]).groupby(level=-1, sort=False).last()
    normal = rows.filter([name for name, x in priors.items() if x.distribution == "Normal"], axis=0)
    normal = normal[normal["kind"] == "coefficient"]
    # The one that the data determine best, so that its own prior has played little part.
    name = (normal["se"] / [priors[name].bulk[1] for name in normal.index]).idxmin()
    estimate, se = rows.loc[name, ["estimate", "se"]]
    return name, {"nudged": priors | {name: bh.Prior("Normal", mu=estimate + 5 * se, sigma=3 * se)}}


@pytest.fixture(scope="module")
def refitted(fit):
    def refuse(source):
        pytest.fail("A refit under other prior values compiled something.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "assemble", refuse)
        before = set(program._loaded)
        check = bh.sensitivity(fit, nudged(fit)[1], workers=1, progress=False)
        return check, set(program._loaded) - before


def test_a_refit_under_other_prior_values_compiles_nothing(refitted):
    check, new_programs = refitted
    assert not new_programs
    assert check.table["converged"].all()


def test_the_table_holds_what_the_fit_reports_and_the_prior_pulls_as_theory_says(fit, refitted):
    table, name = refitted[0].table, nudged(fit)[0]
    columns = ["estimate", "lower", "upper"]
    main = table.xs("main", level="priors")[columns]
    assert main.to_numpy().tolist() == flattened(fit.summary())[columns].to_numpy().tolist()
    shifts = table["shift"].xs("nudged", level="priors")
    own = shifts[shifts.index.str.startswith(name)]
    assert own.iloc[-1] == pytest.approx(0.5, abs=0.2)


def test_quick_agrees_with_the_refit(fit, refitted):
    slow = refitted[0]
    quick = bh.sensitivity(fit, nudged(fit)[1], quick=True, workers=1, progress=False)
    assert set(quick.table["method"]) == {"", "reweighted"}
    for ours, theirs in ((quick.table, slow.table), (quick.quantities, slow.quantities)):
        # Three Monte Carlo errors of a difference, at the least ESS that a fit may have.
        assert (ours["shift"] - theirs["shift"]).abs().max() < 3 * (2 / 400) ** 0.5


def test_it_shows_itself_with_no_subject_named(fit, refitted):
    check = refitted[0]
    figure = check.plot()
    assert {"main", "nudged"} == {text.get_text() for text in figure.legends[0].get_texts()}
    assert "Simulated data" in figure.get_suptitle()
    page = check._repr_html_()
    assert "Clinical quantities" in page
    assert not any(str(name) in page for name in fit.cohort.subjects["subject"])
