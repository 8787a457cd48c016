"""Data sets to learn and test with."""

from bayeshiv.datasets.real import (
    actg175,
    actg315,
    ddi_ddc,
    macs_cd4,
    siv_acute,
    siv_rebound,
    uti,
)
from bayeshiv.datasets.simulated import (
    REBOUND_TRUTH,
    rebound_design,
    simulated_decay,
    simulated_macs,
    simulated_rebound,
)
from bayeshiv.families.quantile.caprisa import simulated_caprisa
from bayeshiv.families.risk.hubei import simulated_failure
from bayeshiv.families.triage.cohorts import simulated_triage

__all__ = [
    "REBOUND_TRUTH",
    "actg175",
    "actg315",
    "ddi_ddc",
    "macs_cd4",
    "rebound_design",
    "simulated_caprisa",
    "simulated_decay",
    "simulated_failure",
    "simulated_macs",
    "simulated_rebound",
    "simulated_triage",
    "siv_acute",
    "siv_rebound",
    "uti",
]
