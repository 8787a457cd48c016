import shutil
from functools import cache

import numpy as np
import pytest

import bayeshiv as bh

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]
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
