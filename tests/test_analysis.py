from pathlib import Path

import pytest

import bayeshiv as bh
from bayeshiv.analysis import MOST_BYTES, read_analysis

MODELS = Path(__file__).parents[1] / "models"
DATA = '[data]\ndataset = "simulated_decay"\n'
MODEL = '[model]\ntype = "viral-decay"\n'
NORMAL = '{ distribution = "Normal", mu = 11, sigma = 2 }'


@pytest.fixture
def read(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "a.toml").write_bytes(text.encode(encoding))
        return read_analysis(tmp_path / "a.toml")

    return written


def test_sections_map_onto_the_python_calls(read):
    analysis = read(
        f'{DATA}subjects = 8\n{MODEL}rates = "lognormal"\n[priors]\nP1 = {NORMAL}\n'
        f"[sensitivity.other]\nP2 = {NORMAL}\n[sampling]\nseed = 4\ness = 500\n"
        "[reference]\nbootstrap = 0\n"
    )
    prior = bh.Prior("Normal", mu=11, sigma=2)
    assert analysis.model == bh.ViralDecay(rates="lognormal", priors={"P1": prior})
    assert analysis.alternatives == {"other": analysis.model.with_priors({"P2": prior})}
    assert analysis.sampling == {"seed": 4, "ess": 500}
    assert analysis.reference == {"seed": 4, "bootstrap": 0}
    assert len(analysis.cohort().subjects) == 8


def test_none_is_written_as_a_word(read):
    assert read(f'{DATA}[model]\ntype = "viral-rebound"\ncd4 = "none"\n').model.cd4 is None


def test_a_file_saved_on_windows_reads_the_same(read):
    text = (MODELS / "viral-rebound.toml").read_text("utf-8")
    assert read(text.replace("\n", "\r\n"), "utf-8-sig") == read(text)


def test_paths_are_relative_to_the_file_and_a_window_may_be_open(read, tmp_path):
    (tmp_path / "v.csv").write_text("id,day,rna\n1,-9,80000\n1,0,90000\n1,28,<50\n")
    keys = 'subject = "id"\ntime = "day"\ntime_unit = "day"\nviral_load = "rna"\nwindow = [0, inf]'
    cohort = read(f'[data]\nvisits = "v.csv"\n{keys}\n{MODEL}').cohort()
    assert cohort.visits["time"].tolist() == [0, 28]
    assert cohort.visits["below"].tolist() == [False, True]


@pytest.mark.parametrize("name", [path.stem for path in sorted(MODELS.glob("*.toml"))])
def test_the_commented_lines_of_an_example_work(read, tmp_path, name):
    lines = (MODELS / f"{name}.toml").read_text("utf-8").splitlines()
    lines = [line for line in lines if not line.startswith("dataset")]
    settings = [line.removeprefix("# ") if line.split()[2:3] == ["="] else line for line in lines]
    (tmp_path / "visits.csv").write_text(
        "id,day,month,year,rna,cd4,stopped\n"
        "1,0,0,0,90000,400,9\n1,7,1,0.1,900,450,9\n1,28,9,1,<50,500,9\n"
    )
    (tmp_path / "subjects.csv").write_text("id,died,ended,last_alive\n1,1,2,1\n")
    (tmp_path / "patients.csv").write_text("id,failed\n1,0\n")
    analysis = read("\n".join(settings))
    cohort = analysis.cohort()
    assert (len(cohort.subjects), len(cohort.visits)) == (1, 0 if name == "failure-risk" else 3)
    assert len(analysis.model.priors) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"\[data\] section is missing"),
        (DATA, r"\[model\] section is missing"),
        (f"{DATA}[model]\n", "needs a type"),
        (f"[data]\n{MODEL}", "names no table"),
        (f"data = 1\n{MODEL}", "must be a section"),
        (f"{DATA}{MODEL}[prior]\n", "Did you mean 'priors'"),
        (f"{DATA}limt = 50\n{MODEL}", "Did you mean 'limit'"),
        (f"{DATA}{MODEL}covarience = 'full'\n", "Did you mean 'covariance'"),
        (f"{DATA}{MODEL}priors = {{}}\n", "section of their own"),
        (f"{DATA}visits = 'v.csv'\n{MODEL}", "not both"),
        (f"[data]\nvisits = 3\n{MODEL}", "path of a file"),
        (f"[data]\ndataset = 'REBOUND_TRUTH'\n{MODEL}", "knows no dataset"),
        (f"[data]\nvisits = 'v.csv'\nsimulated = 'false'\n{MODEL}", "true or false"),
        (f'[data]\nvisits = "C:\\data\\v.csv"\n{MODEL}', "a path needs /"),
        (f"{DATA}[model]\ntype = “viral-decay”\n", "curly quotes"),
        (f"{DATA}{MODEL}[priors]\nP1 = 3\n", "distribution = "),
        (f"{DATA}{MODEL}[sensitivity]\nP1 = {NORMAL}\n", "lists priors by name"),
        (f"{DATA}{MODEL}[sensitivity.main]\nP1 = {NORMAL}\n", "none named 'main'"),
        (f"{DATA}{MODEL}[sensitivity.a]\nP1 = 3\n", r"\[sensitivity.a\]"),
        (f"{DATA}{MODEL}[sampling]\nchain = 2\n", "Did you mean 'chains'"),
        (f"{DATA}{MODEL}[sampling]\nseed = true\n", "whole number"),
        (f"{DATA}{MODEL}[reference]\nbootstrap = '200'\n", "whole number"),
        (f"{DATA}{MODEL}[reference]\nmethod = 3\n", "text"),
        pytest.param("#" * (MOST_BYTES + 1), "bytes", id="too large"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="too deep"),
    ],
)
def test_mistakes_are_refused_by_name(read, text, message):
    with pytest.raises(bh.DataError, match=f"a.toml.*{message}"):
        read(text)


def test_keywords_that_a_ready_made_cohort_would_ignore_are_refused(read):
    with pytest.raises(bh.DataError, match="limit would do nothing"):
        read(f"{DATA}limit = 20\n{MODEL}").cohort()


def test_unreadable_files_are_refused(read, tmp_path):
    with pytest.raises(bh.DataError, match="UTF-8"):
        read(DATA + MODEL, "utf-16")
    with pytest.raises(bh.DataError, match="Cannot read"):
        read_analysis(tmp_path / "absent.toml")
