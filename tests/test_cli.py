import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayeshiv as bh
from bayeshiv.cli import NOT_CONVERGED, REFUSED, app

MODELS = Path(__file__).parents[1] / "models"
ANALYSIS = """
[data]
visits = "visits.csv"
subject = "id"
time = "day"
time_unit = "day"
viral_load = "rna"
window = [0, 60]
[model]
type = "viral-decay"
covariance = "diagonal"
covariates = { lambda1 = "arm" }
[sampling]
seed = 1
"""


def call(*arguments, status=0):
    result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A folder with a clinic's table, its analysis file, and the results in out/."""
    folder = tmp_path_factory.mktemp("study")
    cohort = bh.datasets.simulated_decay(20)
    visits, arms = cohort.visits, cohort.subjects.set_index("subject")["arm"]
    copies = (10 ** visits["log10_viral_load"]).round().astype(int).astype(str)
    columns = {
        "id": visits["subject"].replace("sim-01", "=1+1"),
        "day": visits["time"],
        "rna": copies.mask(visits["below"], "<100"),
        "arm": visits["subject"].map(arms),
    }
    pd.DataFrame(columns).to_csv(folder / "visits.csv", index=False)
    (folder / "a.toml").write_text(ANALYSIS)
    call("run", folder / "a.toml", "--out", folder / "out", "--no-reference", "--no-sensitivity")
    return folder


def variant(study, tmp_path, extra):
    text = ANALYSIS.replace("visits.csv", (study / "visits.csv").as_posix()) + extra
    (tmp_path / "b.toml").write_text(text)
    return tmp_path / "b.toml"


def test_help_imports_nothing_slow():
    code = (
        "import sys; from bayeshiv.cli import app; app(['--help'], standalone_mode=False); "
        "print({'numpy', 'pandas', 'pymc', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"predict" in output
    assert output.strip().endswith(b"set()")


def test_writing_predictions_needs_no_plots():
    code = "import sys, bayeshiv.reporting.predictions; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_demo_runs_the_decay_example_and_recovers_its_truth(tmp_path):
    assert "agree on" in call("demo", "--out", tmp_path)
    assert set(contents(tmp_path)) == {"fit.nc", "summary.csv", "sensitivity.csv", "report.html"}
    summary = pd.read_csv(tmp_path / "summary.csv", index_col="parameter")
    assert summary.loc["lambda1", "lower"] < 0.36 < summary.loc["lambda1", "upper"]
    assert summary[["converged", "simulated"]].all(axis=None)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(words in page for words in ("Simulated data.", "Other priors:", "reweighted"))
    assert "was not run" not in page


@pytest.mark.slow
def test_the_rebound_example_runs_unedited_and_agrees_with_three_step(tmp_path):
    call("run", MODELS / "viral-rebound.toml", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Comparison with the reference: passed" in page
    assert all(word in page for word in ("Three-step", "set_point", "sceptical", "<td>cd4</td>"))
    table = pd.read_csv(tmp_path / "sensitivity.csv", index_col=["parameter", "priors"])
    link = table.loc["beta1~lambda1", "estimate"]
    assert link["main"] < link["sceptical"] < 0

    # With that negative link, a patient who clears the virus faster is forecast a lower set point.
    (tmp_path / "v.csv").write_text(
        "subject,time,viral_load\nfast,0,500000\nfast,1,300\nslow,0,500000\nslow,1,30000\n"
    )
    (tmp_path / "r.csv").write_text("subject,time,viral_load\nfast,6,\nslow,6,\n")
    files = [tmp_path / name for name in ("fit.nc", "v.csv", "r.csv", "p.csv")]
    output = call("predict", *files[:2], "--rebound", files[2], "--out", files[3])
    forecast = pd.read_csv(files[3]).query("phase == 'rebound'").set_index("subject")["estimate"]
    assert 3 < forecast["fast"] < forecast["slow"] - 0.2 < 5
    assert "simulated data" in output
    files[1].write_text("subject,time,viral_load,interruption\nfast,0,500000,9\nfast,10,80000,9\n")
    mixed = "predict", *files[:2], "--rebound", files[2], "--out", files[3], "--overwrite"
    assert "visits after the interruption" in call(*mixed, status=REFUSED)


def test_new_copies_an_example_and_keeps_an_edited_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call("new", "viral-rebound")
    copy = tmp_path / "viral-rebound.toml"
    assert copy.read_bytes() == (MODELS / copy.name).read_bytes()
    copy.write_text("edited")
    assert "--overwrite" in call("new", "viral-rebound", status=REFUSED)
    assert copy.read_text() == "edited"
    assert "viral-decay or viral-rebound" in call("new", "rebound", status=REFUSED)


def test_the_summary_is_the_saved_fits(study):
    written = pd.read_csv(study / "out/summary.csv", index_col="parameter")
    summary = bh.load(study / "out/fit.nc").summary()
    pd.testing.assert_frame_equal(written[summary.columns], summary)


def test_results_are_not_replaced_unasked(study):
    before = contents(study / "out")
    for command in (["run", study / "a.toml"], ["demo"]):
        assert "--overwrite" in call(*command, "--out", study / "out", status=REFUSED)
    assert contents(study / "out") == before


def test_a_failed_overwrite_leaves_all_earlier_results(study, monkeypatch):
    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    before = contents(study / "out")
    monkeypatch.setattr("bayeshiv.reporting.page.report", full)
    arguments = study / "a.toml", "--out", study / "out", "--overwrite", "--no-reference"
    assert "No space left" in call("run", *arguments, "--no-sensitivity", status=REFUSED)
    assert contents(study / "out") == before


def test_a_misnamed_prior_is_refused_before_sampling(study, tmp_path):
    extra = '[sensitivity.a]\nlamda1 = { distribution = "HalfNormal", sigma = 1 }'
    output = call("run", variant(study, tmp_path, extra), "--out", tmp_path / "o", status=REFUSED)
    assert "Did you mean 'lambda1'" in output
    assert not (tmp_path / "o").exists()


def test_an_unconverged_fit_and_a_missing_reference_are_said_everywhere(study, tmp_path):
    out, extra = tmp_path / "o", 'chains = 1\ness = 20\n[reference]\nmethod = "naiv"'
    out.mkdir()
    (out / "sensitivity.csv").write_text("of an earlier fit")
    file = variant(study, tmp_path, extra)
    output = call(
        "run", file, "--out", out, "--overwrite", "--no-sensitivity", status=NOT_CONVERGED
    )
    assert "NOT CONVERGED" in output
    assert "'naiv'" in output
    assert not (out / "sensitivity.csv").exists()
    assert not pd.read_csv(out / "summary.csv")["converged"].any()
    page = (out / "report.html").read_text("utf-8")
    assert "Convergence: FAILED" in page
    assert "reference could not be computed" in page
    assert "Prior sensitivity was not run" in page
    visits = study / "visits.csv"
    call("predict", out / "fit.nc", visits, "--out", out / "p.csv", status=NOT_CONVERGED)
    assert not pd.read_csv(out / "p.csv")["converged"].any()


def test_predict_gives_each_row_of_the_file_in_its_order(study, tmp_path):
    visits = pd.read_csv(study / "visits.csv").sample(frac=1, random_state=1, ignore_index=True)
    visits.to_csv(tmp_path / "v.csv", index=False)
    output = call("predict", study / "out/fit.nc", tmp_path / "v.csv", "--out", tmp_path / "p.csv")
    table, late = pd.read_csv(tmp_path / "p.csv"), visits["day"] > 60
    assert table["subject"].tolist() == visits["id"].replace("=1+1", "'=1+1").tolist()
    assert "20 of 180 rows have no prediction" in output
    assert table["basis"][late].str.startswith("left out").all()
    assert table["estimate"].isna().equals(late)
    measured = np.log10(pd.to_numeric(visits["rna"], errors="coerce"))
    assert (measured - table["estimate"]).std() < 0.35


def test_predict_for_planned_visits_rests_on_the_population(study, tmp_path):
    (tmp_path / "v.csv").write_text("id,day,arm\nnew,0,A\nnew,28,A\n")
    output = call("predict", study / "out/fit.nc", tmp_path / "v.csv", "--out", tmp_path / "p.csv")
    table = pd.read_csv(tmp_path / "p.csv")
    assert "no column 'rna'" in output
    assert (table["basis"] == "population").all()
    assert table["estimate"].tolist() == pytest.approx([5.1, 2.75], abs=0.4)


def test_a_fit_made_in_python_takes_columns_named_by_role(study, tmp_path):
    fit = bh.load(study / "out/fit.nc")
    del fit.idata.attrs["data_keywords"]
    fit.save(tmp_path / "f.nc")
    arguments = "predict", tmp_path / "f.nc", tmp_path / "v.csv", "--out", tmp_path / "p.csv"
    (tmp_path / "v.csv").write_text("id,day,arm\nnew,0,A\n")
    assert "named by role" in call(*arguments, status=REFUSED)
    (tmp_path / "v.csv").write_text("subject,time,arm,viral_load\nn,0,A,3000000\nn,28,A,TND\n")
    call(*arguments)
    table = pd.read_csv(tmp_path / "p.csv")
    assert (table["basis"] == "own visits").all()
    assert table["estimate"][0] > 5.5 > 2.3 > table["estimate"][1]


def test_predict_refuses_bad_files_and_keeps_its_inputs(study, tmp_path):
    fit, visits, out = study / "out/fit.nc", study / "visits.csv", tmp_path / "p.csv"
    assert "not a fit" in call("predict", visits, fit, "--out", out, status=REFUSED)
    assert "none.csv" in call("predict", fit, tmp_path / "none.csv", "--out", out, status=REFUSED)
    assert "inputs" in call("predict", fit, visits, "--out", visits, "--overwrite", status=REFUSED)
    assert not out.exists()


@pytest.mark.slow
def test_a_quantile_analysis_runs_and_predicts_at_each_quantile(tmp_path):
    text = (MODELS / "additive-quantile.toml").read_text("utf-8")
    text = text.replace("[model]", "subjects = 60\n[model]").replace(" + education + partner", "")
    text = text.replace("0.05, 0.25, 0.5, 0.75, 0.85, 0.95, 0.99", "0.25, 0.75")
    (tmp_path / "small.toml").write_text(text, "utf-8")
    call("run", tmp_path / "small.toml", "--out", tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv", index_col=["quantile", "parameter"])
    row = summary.loc[0.25, "art"]
    assert abs(row["estimate"] - 2.96) < 3 * row["se"]
    assert "art (τ=0.75)" in (tmp_path / "sensitivity.csv").read_text("utf-8")
    header = "subject,time,cd4,art,bmi,age,residence,baseline_viral_load\n"
    rows = "".join(f"new,{time},{cd4},0,25,30,urban,20000\n" for time, cd4 in [(0, 250), (6, "")])
    (tmp_path / "new.csv").write_text(header + rows)
    call("predict", tmp_path / "fit.nc", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    predicted = pd.read_csv(tmp_path / "out.csv")
    assert list(predicted["quantile"]) == [0.25, 0.25, 0.75, 0.75]
    assert set(predicted["basis"]) == {"own visits"}
    assert predicted["original_estimate"].between(150, 500).all()
