"""What a result keeps of its cohort. It will be saved and sent on, so no more than was used."""

from collections.abc import Iterable

from bayeshiv.cohort import Cohort
from bayeshiv.cohort.options import VIRAL_ROLES

VIRAL_LOAD, CD4, DEATH = "log10_viral_load", "cd4", "event"
_ROLES = {
    VIRAL_LOAD: VIRAL_ROLES,
    CD4: ("cd4", "baseline_cd4"),
    DEATH: ("event", "event_time", "last_seen"),
}
_MEASURED_BY = {"viral_load": VIRAL_LOAD, "sqrt_cd4": CD4}


def used_only(cohort: Cohort, columns: Iterable[str], outcomes: Iterable[str]) -> Cohort:
    """The cohort with these columns, and the roles of those columns and of these keywords."""
    keywords = {name: cohort.keyword_of(name) or "" for name in columns}
    wanted = {_MEASURED_BY.get(keyword, keyword) for keyword in (*outcomes, *keywords.values())}
    unused = {role for outcome in _ROLES.keys() - wanted for role in _ROLES[outcome]}
    tables, settings = cohort.to_parts()
    settings["roles"] = [role for role in cohort.roles if role not in unused]
    return Cohort.from_parts(tables, settings).keep_columns(keywords)
