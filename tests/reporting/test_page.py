import re
from html import unescape

import pandas as pd
import pytest

import bayeshiv as bh
from bayeshiv.reporting.tables import number

SCRIPT = "<script>$x^$"


@pytest.fixture(scope="module")
def fit():
    """Simulated values, dressed as a clinic's table with record numbers and dates."""
    source = bh.datasets.simulated_decay(20)
    visits = source.visits.drop(columns="arm", errors="ignore")
    arms = source.subjects.set_index("subject")["arm"].replace("B", SCRIPT)
    start = pd.Timestamp("1987-03-04")
    table = visits.assign(
        subject=visits["subject"].str.replace("sim", "MRN"),
        time=start + pd.to_timedelta(visits["time"], "D"),
        art=start,
        arm=visits["subject"].map(arms),
    )
    roles = {name: name for name in ("log10_viral_load", "below", "limit")}
    cohort = bh.Cohort(table, start="art", time_unit="day", window=(0, 60), **roles)
    model = bh.ViralDecay(covariance="diagonal", covariates={"lambda1": "arm"})
    return model.fit(cohort, seed=1, progress=False)


@pytest.fixture(scope="module")
def reference(fit):
    return fit.model.reference(fit.cohort, seed=1, bootstrap=10, workers=1, progress=False)


@pytest.fixture(scope="module")
def page(fit, reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "r.html"
    check = bh.Check(SCRIPT, pd.DataFrame({SCRIPT: [SCRIPT]}), False, SCRIPT, draw=lambda: None)
    bh.report(fit, path, reference=reference, checks=[check], notes=[SCRIPT])
    return re.sub(r"base64,[^\"]+", "", path.read_text("utf-8"))


def rows(page, heading):
    table = page.split(f">{heading}<")[-1].split("</table>")[0]
    found = re.findall(r"<tr>(.*)</tr>", table)
    return [[unescape(cell) for cell in re.findall(r">([^<]*)</t[dh]>", row)] for row in found]


def test_it_needs_no_other_file(page):
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert links.count("data:image/png;") == 9
    assert all(link.startswith(("#", "data:")) for link in links)


def test_it_names_no_subject_or_date(page):
    assert "left out of visits" in page
    assert "MRN" not in page
    assert "1987" not in page


def test_users_text_stays_text(page):
    assert "<script" not in page
    assert "&lt;script&gt;$x^$: FAILED" in page


def test_a_sound_fit_of_real_data_carries_no_caution(page):
    assert "Convergence: passed" in page
    assert "NOT CONVERGED" not in page
    assert "Simulated" not in page


def test_it_opens_with_what_was_found_and_what_failed_or_was_not_run(page, fit):
    opening = unescape(page[: page.index("<nav>")])
    half_life = number(fit.derived("arm").loc[("A", "half_life1"), "estimate"])
    expected = ["half-life is", f"and {half_life} days", "1 of the 6 checks failed", "FAILED"]
    expected += ["Convergence: passed", "Prior predictive", "Residual", "sensitivity was not run"]
    places = [opening.index(words) for words in expected]
    assert places == sorted(places)


def test_the_tables_hold_the_results_own_numbers(page, fit, reference):
    header, *body = rows(page, "Estimates and tests")
    assert header == ["parameter", "estimate", "model-based SE", "bootstrap SE", "z", "p"]
    assert body[1][:4] == ["lambda1", *map(number, reference.table().iloc[1, :3])]
    stage = reference.stages.loc["decay"]
    assert rows(page, "Likelihood by stage")[1][-2:] == [f"{stage.aic:.1f}", f"{stage.bic:.1f}"]
    half_life = fit.derived("arm").loc[(SCRIPT, "half_life1"), "estimate"]
    quantities = [row[:3] for row in rows(page, "Clinical quantities by arm")]
    assert ["half_life1", SCRIPT, number(half_life)] in quantities


def test_a_model_gets_only_the_parts_that_it_offers_and_failure_is_marked(fit, tmp_path):
    class Bare(bh.Fit):
        derived = predict = None

        def exhibits(self, groupings):
            return ()

    brief = fit.idata.isel(draw=slice(20), missing_dims="ignore")
    short = Bare(fit.model, fit.cohort, brief, fit.learned)
    bh.report(short, tmp_path / "r.html", check_model=False)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert re.findall(r"<h3>(.*)</h3>", page)[1:] == ["Parameters", "Priors"]
    assert "Convergence: FAILED" in page
    assert page.count("<small>THE FIT HAS NOT CONVERGED") == page.count("<h2 id")


def test_a_check_that_the_data_do_not_allow_is_named_and_costs_no_report(
    fit, tmp_path, monkeypatch
):
    def refuse(fit, by=None):
        raise bh.DataError("Subject MRN-01 has too few rows.")

    for name in ("prior_predictive", "predictive_check", "residual_check"):
        monkeypatch.setattr(f"bayeshiv.reporting.page.{name}", refuse)
    bh.report(fit, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "residual check could not be run" in page
    assert "MRN-" not in page


def test_arguments_in_the_wrong_place_are_refused(reference, tmp_path):
    with pytest.raises(bh.DataError, match="report takes"):
        bh.report(reference, tmp_path / "r.html")
