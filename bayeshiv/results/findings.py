"""What a fit found, in the sentences that open its report."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayeshiv.results.wording import number, with_interval

# A quantity's name, and the sentence into which its value goes. `{unit}` is the table's.
_QUANTITIES = {
    r"half_life1( \(.*\))?": "The first-phase half-life{0} is {value}",
    r"half_life2( \(.*\))?": "The second-phase half-life{0} is {value}",
    "time_to_suppression": "The typical subject falls to {target} after {value}",
    "time_to_rebound": "The typical subject rebounds to {target} after {value}",
    "suppressed_by_week_(.+)": "By week {0}, the share who have fallen to {target} is {value}",
    "rebounded_by_week_(.+)": "By week {0}, the share who have rebounded to {target} is {value}",
    "set_point": "After the interruption, the viral load settles at {value}",
    "alive_at_(.+?)_(.+)": "At {0} {1}, the share alive is {value}",
    "subject_quantile_(.+)": "A typical subject's {0} quantile, over the visits, is {value}",
    "chance_below_(.+)": "The share of visits with a value under {0} is {value}",
    "risk": "The mean risk is {value}",
}
_MOST_GROUPS = 4
_LEVEL = re.compile(r"([^:]+)\[([^:]+)\]")


def _value(row: Mapping[Any, Any], unit: str = "") -> str:
    ends = [row[name] for name in ("estimate", "lower", "upper")]
    if unit.startswith(("chance", "share")):
        estimate, lower, upper = (f"{number(100 * x, 2)}%" for x in ends)
        return f"{estimate} ({lower} to {upper})"
    estimate, interval = with_interval(*ends)
    return f"{f'{estimate} {unit}'.strip()} ({interval})"


def _usable(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that the data support. The notes say why any other does not count."""
    supported = table.get("supported", True)
    return table[supported & ~table["unit"].str.contains("UNSUPPORTED")]


def of_quantities(table: pd.DataFrame, by: str | None) -> list[str]:
    """From `Fit.derived`. Of a series, such as a chance by each week, the middle one speaks."""
    table, found = _usable(pd.concat({"all": table}) if by is None else table), []
    names = table.index.unique(1)
    for pattern, words in _QUANTITIES.items():
        if matches := [match for name in names if (match := re.fullmatch(pattern, name))]:
            medians = (x for x in matches if re.search(r"[_=]0\.5\b", x.string))
            match = next(medians, matches[(len(matches) - 1) // 2])
            rows = table.xs(match.string, level=1)
            # Each group but the first has a further row, for its difference from the first.
            rows = rows.iloc[: (len(rows) + 1) // 2]
            unit, *target = re.split(" to | of reaching ", rows["unit"].iloc[0])
            value = _by_group(rows, by, unit)
            found.append(words.format(*match.groups(""), value=value, target="".join(target)) + ".")
    return found


def _by_group(rows: pd.DataFrame, by: str | None, unit: str) -> str:
    values = {level: _value(row, unit) for level, row in rows.iterrows()}
    if len(set(values.values())) == 1:
        return next(iter(values.values()))
    if len(values) > _MOST_GROUPS:
        ends = rows["estimate"].idxmin(), rows["estimate"].idxmax()
        low, high = (f"{values[level]} with {by} = {level}" for level in ends)
        return f"from {low} to {high}"
    return ", and ".join(f"{value} with {by} = {level}" for level, value in values.items())


def _meanings(parameters: pd.DataFrame) -> dict[str, str]:
    """Plain words for the names that other parameters' meanings use."""
    means = parameters[parameters["kind"] == "mean"]
    words = dict(zip(means.index.get_level_values(-1), means["meaning"], strict=True))
    own = {
        f"the subject's deviation in {name}": f"a subject's own {x}" for name, x in words.items()
    }
    return words | own


def _named(term: str) -> str:
    level = _LEVEL.fullmatch(term)
    return f"{level[1]} = {level[2]}" if level else term.replace(":", " × ")


def _cause(term: str, step: str) -> str:
    """A factor's level is set against the first, and a number changes by a `step`."""
    if _LEVEL.fullmatch(term):
        return f"with {_named(term)} than at the reference level"
    return f"for each rise of {step} in {_named(term)}"


def _unclear(causes: Mapping[str, list[str]]) -> list[str]:
    return [
        f"The data leave open whether the {what} higher or lower with {'; '.join(map(_named, x))}. "
        "That does not rule out a link."
        for what, x in causes.items()
        if x
    ]


def of_ratios(
    table: pd.DataFrame, what: str, steps: Mapping[Any, str], parameters: pd.DataFrame
) -> list[str]:
    """From odds or hazard ratios by term. `what` is multiplied, for a term's step in `steps`."""
    meanings, found, unclear = _meanings(parameters), [], []
    for term, row in table.iterrows():
        cause = f"the {meanings[str(term)]}" if term in meanings else str(term)
        if row["lower"] <= 1 <= row["upper"]:
            unclear.append(cause)
            continue
        way = "higher" if row["lower"] > 1 else "lower"
        found.append(f"The {what} {way} {_cause(cause, steps[term])}; the ratio is {_value(row)}.")
    return [*found, *_unclear({what: unclear})]


def of_coefficients(table: pd.DataFrame, response: str = "") -> list[str]:
    """From a summary joined to its parameters. Of several quantiles, the most central speaks."""
    meanings = _meanings(table) | {"the quantile": f"quantile of {response}"}
    found, unclear = [], defaultdict(list)
    for _, rows in _usable(table[table["kind"] == "coefficient"]).groupby(level=-1, sort=False):
        meaning = rows["meaning"].iloc[0]
        signs = (rows["lower"] > 0).astype(int) - (rows["upper"] < 0)
        if not (parts := re.fullmatch("change in (.+?) per unit of (.+)", meaning)):
            found += [f"The {meaning} is {_value(x, x['unit'])}." for _, x in rows.iterrows()]
            continue
        what, cause = (meanings.get(part, part) for part in parts.groups())
        if not signs.any():
            unclear[f"{what} is"].append(cause)
            continue
        key, at = signs.index[signs != 0][0], ""
        if rows.index.nlevels > 1:
            key = min(signs.index[signs != 0], key=lambda key: abs(key[0] - 0.5))
            alike = f". {(signs == signs[key]).sum()} of the {len(rows)} quantiles show it"
            at = f" at τ = {key[0]:g}" + alike * (len(rows) > 1)
        way, row = "higher" if signs[key] > 0 else "lower", rows.loc[key]
        value = _value(row, row["unit"].partition(" ÷ ")[0])
        found.append(f"The {what} is {way} {_cause(cause, '1')}; the difference is {value}{at}.")
    return [*found, *_unclear(unclear)]
