"""Files laid out for NONMEM, Monolix and nlmixr2."""

import numpy as np
import pytest

from bayeshiv import Cohort, DataError
from bayeshiv.reporting.predictions import cohort_like

FILE = """\
ID,TIME,AMT,DV,CENS,MDV,EVID,WT
1,0,600,0,0,1,1,61.5
1,0,.,4.9,0,0,0,.
1,7,.,0,0,1,0,.
1,28,.,1.69897,1,0,0,.
2,0,.,7,-1,0,0,70
"""
VARIANTS = {
    "commas": FILE,
    "spaces": FILE.replace(",", "   "),
    "lower case": FILE.lower(),
    "commented header": "# Data by ID for the model of decay, with doses\n#" + FILE,
    "comment like a header": "# Columns ID TIME DV and so on, by subject and day\n"
    + FILE.replace(",", " "),
    "comments": FILE.replace("1,7,", "# lost, see notes\n@ again\n; and again\nC and so on\n1,7,"),
    "commented record": FILE.replace("1,7,", "C1,3,.,lost,0,0,0,.\n1,7,"),
    "column of comments": "C," + FILE.replace("\n", "\n.,") + "\nC,1,3,.,5,0,0,0,.\n",
    "table": "TABLE NO.  1\n" + FILE.replace(",", " ").replace("\n1 ", "\n 1.0000E+00 "),
}


@pytest.fixture
def load(tmp_path):
    def load(text, **keywords):
        (path := tmp_path / "data.dat").write_text(text)
        return Cohort.from_nonmem(path, time_unit="day", **keywords)

    return load


@pytest.mark.parametrize("variant", VARIANTS)
def test_one_call_reads_a_file(load, variant):
    cohort = load(VARIANTS[variant], repeats="error")
    visits = cohort.visits
    assert visits["subject"].tolist() == ["1", "1", "1", "2"]
    assert visits["time"].tolist() == [0, 7, 28, 0]
    np.testing.assert_allclose(visits["log10_viral_load"], [4.9, np.nan, 1.69897, 7])
    assert visits["below"].tolist() == [False, False, True, False]
    assert visits["above"].tolist() == [False, False, False, True]
    assert cohort.covariate("WT").tolist() == [61.5, 70]
    assert (cohort.left_out["reason"] == "dose or other event").sum() == 1


def test_copies_must_be_called_so(load):
    text = "ID,TIME,DV,CENS,LIMIT\n1,0,98000,0,.\n1,28,50,1,0\n"
    with pytest.raises(DataError, match="Use viral_load="):
        load(text)
    cohort = load(text, viral_load="DV")
    assert cohort.visits["limit"].iloc[1] == 50
    assert "bounded by DV alone" in repr(cohort)


def test_one_kind_of_observation_is_chosen(load):
    text = "ID,TIME,DV,DVID\n1,0,4.9,1\n1,0,210,2\n1,7,3.5,1\n"
    with pytest.raises(DataError, match=r'nonmem=\{"DVID": 1\}'):
        load(text)
    assert load(text, nonmem={"DVID": 1}).visits["log10_viral_load"].tolist() == [4.9, 3.5]
    assert load(text, nonmem={"DVID": 2}, cd4="DV").visits["cd4"].tolist() == [210]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID,TIME,DV,CENS\n1,0,4.9,0\n1,7,5.9,2\n", "Say which code is which"),
        ("ID,TIME,DV,CENS,MDV\n1,0,4.9,0,0\n1,7,1.7,1,1\n", "Set MDV to 0"),
        ("ID,TIME,DV,CENS,LIMIT\n1,0,4.9,0,1.7\n1,7,1.4,1,1.7\n", "higher than DV"),
        ("ID,TIME,DV,CENS\n1,0,4.9,0\n1,7,.,1\n", "Give limit="),
    ],
)
def test_what_the_convention_does_not_settle_is_refused(load, text, message):
    with pytest.raises(DataError, match=message):
        load(text)


def test_identifiers_that_all_begin_with_c_are_not_comments(load):
    assert len(load("ID,TIME,DV\nC1,0,4.9\nC2,0,3.5\n").visits) == 2


def test_new_data_is_read_as_a_fit_s_own_was(tmp_path):
    (path := tmp_path / "new.dat").write_bytes(("# Lomé\n#" + FILE).encode("cp1252"))
    keywords = {"nonmem": True, "time_unit": "day", "encoding": "cp1252", "use_codes": ["gone"]}
    cohort, absent = cohort_like({"keywords": keywords, "row": "visit", "table": "visits"}, path)
    assert (cohort.visits["time"].tolist(), absent) == ([0, 7, 28, 0], [])
