import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayeshiv as bh
from bayeshiv.cli import app

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]
# Fills in each patient as a user would, presses the button, and reads what the page then shows.
ENTER = """patients => patients.map(patient => {
  Element.prototype.scrollIntoView = () => {};  // It would lay the page out for every patient.
  for (const box of document.querySelectorAll("[data-field]")) {
    const [text, unit] = [patient[box.dataset.field] ?? ""].flat();
    if (box.options) box.selectedIndex = [...box.options].findIndex(x => x.text === text);
    else box.value = text;
    if (unit) document.getElementById(box.id + "-unit").value = unit;
  }
  document.querySelector("[type=submit]").click();
  const shown = document.querySelectorAll("#answers:not([hidden]) output");
  const found = [...shown].map(x => [x.dataset.answer, JSON.parse(x.dataset.numbers)]);
  const said = [...document.querySelectorAll(".error, #remarks")].map(x => x.textContent).join("");
  return {...Object.fromEntries(found), said};
})"""
RISK_MODELS = {
    "terms": bh.FailureRisk(
        "failed ~ C(route, ref='other') * log(age) + sqrt(cd4) * side_effects + C(clinic) "
        "+ I(-hb**2 / 1000) + C(adherence < 0.8) + I((sex == 'female') * bmi)",
        imputations=2,
    ),
    "index": bh.FailureRisk(
        "failed ~ cd4 * sex + adherence + fsi + age",
        index=["wbc", "hb", "tc", "fbg", "scr"],
        cutoffs=["cd4", "fsi"],
        imputations=2,
    ),
}


def _patients(count, seed):
    table = bh.datasets.simulated_failure(subjects=count, seed=seed).subjects
    return table.assign(clinic=np.resize([10, 20, 35], count), subject="MRN" + table["subject"])


@cache
def _risk_fit(name):
    cohort = bh.Cohort(subjects=_patients(2500, 1))
    return RISK_MODELS[name].fit(cohort, seed=1, progress=False)


@pytest.fixture(scope="session")
def risk_fit():
    """A fit by name, to simulated subjects who are dressed as a clinic's."""
    return _risk_fit


@pytest.fixture(scope="session")
def patients():
    """Other subjects, some with gaps."""
    return _patients(3500, 2)


@pytest.fixture(scope="module")
def phone():
    """A page of a headless browser, as narrow as a phone and with no network."""
    if not (program := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET)
        size = {"width": 360, "height": 740}
        yield browser.new_context(viewport=size, is_mobile=True, offline=True).new_page()
        browser.close()


@pytest.fixture
def opened(phone, tmp_path):
    """Writes and opens a calculator, which must raise no error and ask for no other file."""
    events = []

    def record(event):
        events.append(event)

    def open_page(source, **options):
        bh.calculator(source, tmp_path / "c.html", **options)
        phone.goto((tmp_path / "c.html").as_uri())
        return phone

    kinds = "request", "pageerror", "console", "dialog"
    for kind in kinds:
        phone.on(kind, record)
    yield open_page
    for kind in kinds:
        phone.remove_listener(kind, record)
    assert {getattr(x, "url", x) for x in events} == {(tmp_path / "c.html").as_uri()}


@pytest.fixture
def entered():
    return lambda page, patients: pd.DataFrame(page.evaluate(ENTER, patients))


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command line in the test's own folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return call
