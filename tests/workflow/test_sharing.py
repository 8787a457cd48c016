"""What leaves the notebook, for every model: saved fits, reports, displays and spreadsheets.

Each model has its options away from their defaults, and a simulated cohort that is dressed as a
clinic's: record numbers, dates, a column of names, and text that a page or spreadsheet would run.
"""

import pickle
import re
import subprocess
import sys
from dataclasses import MISSING, fields, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayeshiv as bh
from bayeshiv.reporting.tables import write_csv
from bayeshiv.results.saving import GROUP
from bayeshiv.units import days_in

pytestmark = pytest.mark.filterwarnings("ignore::bayeshiv.errors.ConvergenceWarning")

data, SCRIPT, COLUMN = bh.datasets, "<script>$x^$", "=1+1<script>"
GROUPED, START, SECRET = f"`{COLUMN}`", pd.Timestamp("1987-03-04"), "Surname"
PRIOR = {"sigma": bh.Prior("HalfNormal", sigma=3)}
DECAY = {"baseline_days": 10, "covariates": {"lambda1": GROUPED}, "covariance": "diagonal"}
ANALYSES = {
    "decay": lambda: (
        bh.ViralDecay(**DECAY, rates="lognormal", priors=PRIOR),
        data.simulated_macs(24),
    ),
    "rebound": lambda: (
        bh.ViralRebound(
            **DECAY, rates="lognormal", priors=PRIOR, links={"beta1": ["lambda1"]}, curve="peak",
            cd4="log", cd4_trend="quadratic", rebound_weeks=36, min_visits=2,
            suppressed_at_interruption=True,
        ),
        data.simulated_rebound(24),
    ),
    "joint": lambda: (
        bh.JointSurvival(
            **DECAY, priors=PRIOR, quantile=[0.4, 0.6], hazard=f"lambda1 + {GROUPED}", cuts=[2],
            cd4="observed", cd4_model="sqrt(cd4) ~ time + (1 | subject)",
        ),
        data.simulated_macs(30),
    ),
    "quantile": lambda: (
        bh.AdditiveQuantile(
            f"sqrt(cd4) ~ s(time) + {GROUPED} + (1 | subject)", [0.4, 0.6], priors=PRIOR
        ),
        data.simulated_macs(30),
    ),
    "risk": lambda: (
        bh.FailureRisk(
            f"failed ~ {GROUPED} + cd4 + fsi", select="lasso", index=["hb", "tc"], cutoffs=["cd4"],
            imputations=3, max_missing=0.3,
            priors={"Intercept": bh.Prior("Normal", mu=-3, sigma=2)},
        ),
        data.simulated_failure(subjects=600),
    ),
    "triage": lambda: (
        bh.CD4Triage(
            ["wbc"], threshold=250, max_miss=0.2, change_point=2, scale="log", rule="paper",
            update=False, baseline_days=10, site=COLUMN, priors=PRIOR,
        ),
        data.simulated_triage(subjects=60),
    ),
}  # fmt: skip


def dressed(source):
    """With a repeated visit, so that a row is left out, and an index of names and dates."""
    count = len(source.subjects)
    people = source.subjects.drop(columns="site", errors="ignore")
    people = people.assign(**{COLUMN: np.resize(["=2+2", SCRIPT], count)}, name=SECRET)
    tables = {"subjects": people.assign(born=START)}
    roles = {role: role for role in source.roles}
    if len(source.visits):
        visits = source.visits.drop(columns="site", errors="ignore")
        visits = pd.concat([visits, visits.iloc[:1]]).assign(name=SECRET)
        seen = START + pd.to_timedelta(visits["time"] * days_in(source.time_unit), "D")
        tables["visits"] = visits.assign(seen=seen).set_index(["name", "seen"], drop=False)
        roles["time_unit"] = source.time_unit
    if source.rebound is not None:
        tables["rebound"] = source.rebound
    named = {k: x.assign(subject="=MRN<script>" + x["subject"]) for k, x in tables.items()}
    return bh.Cohort(**named, **roles)


@cache
def analysed(name):
    """A short run. Two draws are marked as nutpie marks divergences, which spares compiling it."""
    model, source = ANALYSES[name]()
    fit = model.fit(dressed(source), seed=7, chains=2, draws=60, ess=5, progress=False)
    diverging = np.zeros([fit.idata["posterior"].sizes[axis] for axis in ("chain", "draw")], bool)
    diverging[0, :2] = True
    fit.idata["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
    return replace(fit)


@pytest.fixture(scope="module", params=list(ANALYSES))
def name(request):
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for name in ANALYSES:
        analysed(name).save(folder / f"{name}.nc")
    return folder


@pytest.fixture(scope="module")
def elsewhere(folder):
    """What another process makes of each saved fit."""
    code = """if True:
        import pathlib, pickle, sys, warnings, bayeshiv as bh
        warnings.simplefilter("ignore", bh.ConvergenceWarning)
        fits = {path.stem: bh.load(path) for path in pathlib.Path(sys.argv[1]).glob("*.nc")}
        found = {name: (x.predict(), x.summary(), repr(x)) for name, x in fits.items()}
        sys.stdout.buffer.write(pickle.dumps(found))
    """
    run = subprocess.run([sys.executable, "-c", code, folder], stdout=subprocess.PIPE, check=True)
    return pickle.loads(run.stdout)


def test_every_option_is_away_from_its_default(name):
    model = ANALYSES[name]()[0]
    usual = {x.name: {} if x.default is MISSING else x.default for x in fields(model)}
    unchanged = [option for option, value in usual.items() if getattr(model, option) == value]
    # The other marker rules out most of the joint model's options.
    assert unchanged == ["marker"] * (name == "joint")


def test_a_fit_loaded_in_a_new_process_is_the_same(name, elsewhere):
    fit, (predicted, summary, shown) = analysed(name), elsewhere[name]
    ours = fit.predict().reset_index(drop=True)
    assert ours["estimate"].notna().mean() > 0.5
    pd.testing.assert_frame_equal(predicted.reset_index(drop=True), ours, check_exact=True)
    pd.testing.assert_frame_equal(summary, fit.summary(), check_exact=True)
    assert shown == repr(fit)
    assert "2 transitions diverged" in shown


def test_a_loaded_fit_can_be_rerun_and_compared(name, folder):
    loaded = bh.load(folder / f"{name}.nc")
    assert loaded.model == analysed(name).model
    again = loaded.model.fit(loaded.cohort, seed=7, chains=2, draws=60, ess=5, progress=False)
    pd.testing.assert_frame_equal(again.draws(), loaded.draws(), check_exact=True)
    assert (bh.compare(loaded, again).table["difference"] == 0).all()


def test_a_saved_fit_holds_only_what_its_model_used(name, folder):
    viral = {"log10_viral_load", "below", "above", "limit", "upper_limit"}
    used = {
        "decay": viral,
        "rebound": {*viral, "cd4"},
        "joint": {*viral, "cd4", "event", "event_time", "last_seen"},
        "quantile": {"cd4"},
        "risk": {"failed", "cd4", "hb", "tc"},
        "triage": {"cd4", "wbc"},
    }
    tables, _ = bh.load(folder / f"{name}.nc").cohort.to_parts()
    left_out = tables.pop("left_out")
    assert {x for table in tables.values() for x in table} == {
        "subject",
        "time",
        COLUMN,
        *used[name],
    }
    assert len(left_out) == (name != "risk")
    with xr.open_datatree(folder / f"{name}.nc", engine="h5netcdf") as tree:
        text = tree[GROUP]["cohort"].values.tobytes().decode() + repr(tree.attrs)
    assert not re.search(f"{SECRET}|datetime|timestamp|1987", text)


def test_reports_and_displays_name_nobody_and_keep_text_as_text(name, tmp_path):
    fit = analysed(name)
    check = bh.predictive_check(fit, by=COLUMN)
    bh.report(fit, tmp_path / "r.html", checks=[check], check_model=False)
    page = re.sub(r'base64,[^"]+', "", (tmp_path / "r.html").read_text("utf-8"))
    assert page.index("HAS NOT CONVERGED, so do not report") < page.index("<li>")
    for shown in (page, *(x._repr_html_() for x in (fit.cohort, fit.model, fit, check))):
        assert not re.search(f"MRN|{SECRET}|1987-|<script", shown)
        assert "<table" in shown
    assert all("=1+1&lt;script&gt;" in shown for shown in (page, fit.model._repr_html_()))


def test_spreadsheets_run_nothing_and_summaries_name_nobody(name, tmp_path):
    fit = analysed(name)
    tables = {"summary": fit.summary(), "derived": fit.derived(COLUMN), "rows": fit.predict()}
    for kind, table in tables.items():
        write_csv(table.reset_index(drop=kind == "rows"), tmp_path / "t.csv")
        cells = pd.read_csv(tmp_path / "t.csv", header=None, dtype=str).stack().dropna()
        assert not cells.str.startswith(("=", "+", "@")).any()
        assert cells.str.contains("MRN").any() == (kind == "rows")
