"""Results, flags and limits combined into a viral load that is measured, below or above."""

import numpy as np

from bayeshiv.cohort import plausibility
from bayeshiv.cohort.codes import yes_no
from bayeshiv.cohort.laboratory import read_results
from bayeshiv.cohort.options import Flag, Options
from bayeshiv.cohort.table import Table

_ROUNDING = 1e-9


def viral_loads(
    table: Table, limit: np.ndarray, upper_limit: np.ndarray, options: Options
) -> dict[str, np.ndarray]:
    """The five viral-load columns of a visit table. Limits are in copies/mL, NaN if unknown."""
    log10 = options.log10_viral_load is not None
    column = table.column(options.viral_column, "log10_viral_load" if log10 else "viral_load")
    values, side = read_results(table, column, options)
    flagged_below = _flagged(table, options.below, "below", options)
    flagged_above = _flagged(table, options.above, "above", options)
    plausibility.check_viral_scale(table, column, values, side, options)
    plausibility.check_dose_rows(table, column, ~np.isnan(values) | (side != 0), options)
    logs = values.copy() if log10 else np.log10(values)

    below, above = flagged_below | (side < 0), flagged_above | (side > 0)
    table.refuse(
        column,
        below & above,
        "marked both below and above the limits. Correct the rows, or give each side its own "
        'code, as in below={"column": 1}, above={"column": 2}.',
    )
    plausibility.check_flag_direction(table, column, logs, flagged_below, "below", options)
    plausibility.check_flag_direction(table, column, -logs, flagged_above, "above", options)

    on_lower, on_upper = _equals(logs, limit, log10), _equals(logs, upper_limit, log10)
    plain = ~below & ~above
    below = below | (plain & (logs < _log10(limit) - _ROUNDING))
    above = above | (plain & (logs > _log10(upper_limit) + _ROUNDING))
    measured = ~below & ~above & ~np.isnan(logs)
    if options.at_limit == "censored":
        below, above = below | (measured & on_lower), above | (measured & on_upper)
    elif options.at_limit is None:
        for name, on, flagged, written in (
            ("below", on_lower, flagged_below, side < 0),
            ("above", on_upper, flagged_above, side > 0),
        ):
            marked = bool((written & ~np.isnan(values)).any())
            plausibility.check_pile_at_limit(
                table, column, logs, measured, on, name, flagged, marked, options
            )
    inside = measured & ~on_lower & ~on_upper
    plausibility.check_hidden_limit(table, column, logs, inside, limit, options)

    # A bound written in the cell is the assay's own. A flagged number may be a stand-in, such as
    # half the limit, so it counts only where it is the weaker claim.
    at = np.flatnonzero(below | above)
    with np.errstate(over="ignore"):
        copies = 10 ** values[at] if log10 else values[at]
    own = np.where(on_lower[at], limit[at], np.where(on_upper[at], upper_limit[at], copies))
    written = (side[at] != 0) & ~np.isnan(own)
    limit, upper_limit = limit.copy(), upper_limit.copy()
    for bound, censored, weaker in ((limit, below, np.fmax), (upper_limit, above, np.fmin)):
        claimed = np.where(written, own, weaker(own, bound[at]))
        bound[at] = np.where(censored[at], claimed, bound[at])
    table.refuse(
        column,
        below & np.isnan(limit),
        "below a limit that is not known. Give limit=, in copies/mL, as a number or a column.",
    )
    table.refuse(
        column,
        above & np.isnan(upper_limit),
        "above a limit that is not known. Give upper_limit=, in copies/mL.",
    )
    for bound, censored in ((limit, below), (upper_limit, above)):
        at_own_value = np.zeros(len(table), bool)
        at_own_value[at] = bound[at] == copies
        plausibility.check_own_limits(table, column, censored & at_own_value, bound, options)
    logs[below], logs[above] = np.log10(limit[below]), np.log10(upper_limit[above])
    return {
        "log10_viral_load": logs,
        "below": below,
        "above": above,
        "limit": limit,
        "upper_limit": upper_limit,
    }


def _log10(limit: np.ndarray) -> np.ndarray:
    """One value where all rows share it, as they usually do."""
    shared = (limit == limit[:1]).all() or np.isnan(limit).all()
    return np.log10(limit[:1] if shared else limit)


def _flagged(table: Table, flag: Flag | None, keyword: str, options: Options) -> np.ndarray:
    if flag is None:
        return np.zeros(len(table), bool)
    return yes_no(table, flag, keyword, options) == 1


def _equals(logs: np.ndarray, limit: np.ndarray, rounded: bool) -> np.ndarray:
    """Which values are the limit. A column of logarithms holds 50 copies as 1.7 or 1.699."""
    if np.isnan(limit).all():
        return np.zeros(len(logs), bool)
    exact = np.broadcast_to(_log10(limit), len(logs))
    gap = np.abs(logs - exact)
    equal = gap < (1e-6 if rounded else _ROUNDING)
    if rounded:
        near = np.flatnonzero(gap <= 0.05)
        # Only the column's own precision counts: among 1.87 and 1.93, 1.9 is not 75 copies.
        known = logs[~np.isnan(logs)]
        coarse = np.allclose(known, known.round(1), rtol=0, atol=1e-6)
        for decimals in range(1 if coarse else 2, 6):
            equal[near] |= np.abs(logs[near] - exact[near].round(decimals)) < 1e-6
    return equal
