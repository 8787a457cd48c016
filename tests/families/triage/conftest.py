from types import SimpleNamespace

import pytest

import bayeshiv as bh


def cohort(table, time_unit="month", **options):
    return bh.Cohort(table, time_unit=time_unit, **{"cd4": "cd4"} | options)


@pytest.fixture(scope="session")
def triage():
    model = bh.CD4Triage(["wbc", "lymphocytes"], site="site")
    table, new = (bh.datasets.simulated_triage(1, n, seed=n).visits for n in (600, 3000))
    fit = model.fit(cohort(table), seed=1, progress=False)
    return SimpleNamespace(model=model, table=table, fit=fit, new=new, cohort=cohort)
