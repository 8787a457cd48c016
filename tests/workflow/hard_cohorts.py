"""Each model's usual cohort, and the ways to make it hard without making it invalid."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

import bayeshiv as bh

data = bh.datasets
LOAD = "log10_viral_load"
COLUMNS = [LOAD, "below", "limit", "cd4", "event", "event_time", "last_seen"]


@dataclass(frozen=True)
class Study:
    """A model and its tables. `group` is a subject-level factor, and `twin` a copy of it."""

    make: Any
    response: str
    tables: dict
    time_unit: str | None
    terms: tuple = ("group",)

    @property
    def model(self):
        return self.make(self.terms)

    @property
    def subjects(self):
        return self.tables["subjects"]

    def cohort(self, **options):
        columns = {name for table in self.tables.values() for name in table}
        roles = {name: name for name in COLUMNS if name in columns and self.time_unit}
        roles |= {"time_unit": self.time_unit} if self.time_unit else {}
        # The plausibility checks have their own tests, and a user can overrule them.
        return bh.Cohort(**self.tables, **roles, **options, confirm=["pile", "flags", "cd4"])

    def each(self, change, visits_only=False):
        kept = {"subjects": self.subjects} if visits_only else {}
        tables = {name: change(t) for name, t in self.tables.items() if name not in kept}
        return replace(self, tables=tables | kept)

    def assign(self, **columns):
        return replace(self, tables=self.tables | {"subjects": self.subjects.assign(**columns)})

    def of_group(self, table):
        return table["subject"].isin(self.subjects.query("group == 'B'")["subject"])


def _study(make, response, cohort):
    tables = {name: t for name, t in cohort.to_parts()[0].items() if len(t) and name != "left_out"}
    study = Study(make, response, tables, cohort.time_unit)
    study = study.each(lambda t: t.drop(columns=["above", "upper_limit"], errors="ignore"))
    group = np.resize(["A", "B"], len(study.subjects))
    return study.assign(group=group, twin=group)


def _decay(terms):
    return bh.ViralDecay(
        covariance="diagonal", covariates={"lambda1": " + ".join(terms)} if terms else {}
    )


def _rebound(terms):
    return bh.ViralRebound(covariance="diagonal", links={"beta1": ["lambda1", *terms]})


def _joint(terms):
    return bh.JointSurvival(hazard=" + ".join(["lambda1 + lambda2 + age", *terms]))


def _quantile(terms):
    return bh.AdditiveQuantile(" + ".join([f"{LOAD} ~ time + (1 | subject)", *terms]))


def _risk(terms):
    return bh.FailureRisk(" + ".join(["failed ~ adherence + cd4", *terms]))


def _triage(terms):
    return bh.CD4Triage(markers=["wbc", "lymphocytes"], site="group")


_STUDIES = {
    "decay": (_decay, LOAD, lambda: data.simulated_decay(20)),
    "rebound": (_rebound, LOAD, lambda: data.simulated_rebound(20)),
    "joint": (_joint, LOAD, lambda: data.simulated_macs(60)),
    "quantile": (_quantile, LOAD, lambda: data.simulated_decay(30)),
    "risk": (_risk, "failed", lambda: data.simulated_failure(subjects=600)),
    "triage": (_triage, "cd4", lambda: data.simulated_triage(subjects=80)),
}
MODELS = list(_STUDIES)


@cache
def study(name):
    make, response, cohort = _STUDIES[name]
    return _study(make, response, cohort())


def first(study, count):
    some = study.each(lambda t: t[t["subject"].isin(study.subjects["subject"][:count])])
    return replace(some, terms=())


def _one_visit(table, same):
    """The first of each subject's visits, or one that moves on from subject to subject."""
    subjects = table.groupby("subject")
    wanted = 0 if same else subjects.ngroup() % subjects["time"].transform("size")
    return table[subjects.cumcount() == wanted]


def _censored(table, rows=True):
    if LOAD not in table:
        return table
    value = table[LOAD].mask(np.broadcast_to(rows, len(table)), np.log10(table["limit"]))
    return table.assign(**{LOAD: value, "below": table["below"] | rows})


def _nearly_censored(study):
    """Only the first visit of the group is measured."""
    return study.each(lambda t: _censored(t, study.of_group(t) & (study.of_group(t).cumsum() > 1)))


def _constant(study):
    value = {LOAD: {LOAD: 4.0, "below": False}, "cd4": {"cd4": 350.0}}[study.response]
    return study.each(lambda table: table.assign(**value), visits_only=True)


def _events(study, happened, rows=True):
    """Deaths, failures, or low counts, for everyone in `rows` or for nobody."""
    if study.response == "cd4":
        shifted = (lambda x: x % 150 + 20) if happened else (lambda x: x + 400)
        return study.each(lambda t: t.assign(cd4=shifted(t["cd4"])), visits_only=True)
    name = "failed" if study.response == "failed" else "event"
    return study.assign(**{name: np.where(rows, happened, study.subjects[name])})


def _lone(study):
    group = np.where(np.arange(len(study.subjects)) == 1, "B", "A")
    return study.assign(group=group)


def _without_response(study):
    dropped = [study.response, "below", "limit"]
    return study.each(lambda table: table.drop(columns=dropped, errors="ignore"))


CASES = {
    "one subject": lambda s: first(s, 1),
    "two subjects": lambda s: first(s, 2),
    "one visit each": lambda s: s.each(lambda t: _one_visit(t, False), visits_only=True),
    "only baselines": lambda s: s.each(lambda t: _one_visit(t, True), visits_only=True),
    "two times": lambda s: s.each(lambda t: t.groupby("subject").nth([0, 2]), visits_only=True),
    "all censored": lambda s: s.each(_censored),
    "a censored group": lambda s: s.each(lambda t: _censored(t, s.of_group(t))),
    "a nearly censored group": _nearly_censored,
    "a constant response": _constant,
    "no response": _without_response,
    "no events": lambda s: _events(s, False),
    "all events": lambda s: _events(s, True),
    "a group with no events": lambda s: _events(s, False, s.of_group(s.subjects)),
    "a group of one": _lone,
    "a constant covariate": lambda s: s.assign(group="A"),
    "collinear covariates": lambda s: replace(s, terms=("group", "twin")),
}


def hard(name, case, plain=False):
    """The model, if `plain` without its factor, and a function that gives its cohort."""
    usual = replace(study(name), terms=()) if plain else study(name)
    if case == "an empty window":
        return usual.model, lambda: usual.cohort(window=(900, 901))
    if case == "a DataFrame":
        return usual.model, lambda: next(iter(usual.tables.values()))
    changed = CASES[case](usual)
    return changed.model, changed.cohort
