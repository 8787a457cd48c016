import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """A run leaves nothing in the user's cache, and starts cold unless a folder is named."""
    run = tmp_path_factory.getbasetemp()
    # Each of xdist's workers has a folder of its own within the run's, and they share the cache.
    run = run.parent if "PYTEST_XDIST_WORKER" in os.environ else run
    folder = os.environ.get("BAYESHIV_TEST_CACHE") or run / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BAYESHIV_CACHE", str(folder))
        yield


@pytest.fixture(scope="session")
def real_data():
    """Tests never download: those on real data run only where a local copy is named."""
    if not os.environ.get("BAYESHIV_DATA"):
        pytest.skip("BAYESHIV_DATA does not name a folder with the real data sets")


@pytest.fixture(scope="session")
def shared_table(real_data):
    """Reads a table that is no data set of ours, from beside the folder of those."""

    def read(name):
        path = Path(os.environ["BAYESHIV_DATA"]).parent / name
        return pd.read_csv(path) if path.exists() else pytest.skip(f"There is no {name}")

    return read
