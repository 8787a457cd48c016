import runpy
from pathlib import Path

import pytest

from bayeshiv.families.family import Family


@pytest.fixture
def shortening():
    """A script that shortens every fit in the process that runs it."""
    return str(Path(__file__).with_name("brief.py"))


@pytest.fixture
def brief(monkeypatch, tmp_path, shortening):
    """Short fits, in an empty folder."""
    for name in ("fit", "_estimate"):
        monkeypatch.setattr(Family, name, getattr(Family, name))
    monkeypatch.chdir(tmp_path)
    runpy.run_path(shortening)
