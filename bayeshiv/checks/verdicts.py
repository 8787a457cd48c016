"""The tables and the sentence of a prior sensitivity analysis."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeshiv.checks.movement import MOST_DECISIONS, Conclusions, flips, movement
from bayeshiv.checks.prior_sets import MAIN

REFIT, REWEIGHTED = "refit", "reweighted"
_COLUMNS = ["estimate", "lower", "upper", "shift", "converged", "width", "changes", "method"]
_MOST_NAMED = 8


@dataclass(frozen=True)
class Outcome:
    """One set of priors. `problem` says why its fit failed, or has not converged."""

    method: str
    conclusions: Conclusions | None
    problem: str = ""


@dataclass(frozen=True)
class Evidence:
    """Every set's `outcomes` against the `main` conclusions. `reseeded` has the main priors."""

    main: Conclusions
    outcomes: Mapping[str, Outcome]
    reseeded: Outcome | None

    def _trusted(self, name: str) -> bool:
        return not (self.outcomes[MAIN].problem or self.outcomes[name].problem)

    def table(self, part: str, level: str) -> pd.DataFrame:
        """Of the "parameters" or the "quantities". A failed fit keeps its rows, with no numbers."""
        main, tables = getattr(self.main, part), {}
        for name, outcome in self.outcomes.items():
            moved = movement(main, getattr(outcome.conclusions, part, main[:0]).reindex(main.index))
            tables[name] = moved.assign(
                converged=not outcome.problem,
                changes=moved["changes"] if self._trusted(name) else "",
                method=outcome.method if outcome.conclusions else "failed",
            )[_COLUMNS].join(main.filter(["unit"]))
        order = pd.MultiIndex.from_product([main.index, tables], names=[level, "priors"])
        return pd.concat(tables).swaplevel().reindex(order)

    def decisions(self) -> pd.DataFrame | None:
        if (main := self.main.decisions) is None:
            return None

        def counts(outcome: Outcome | None) -> dict[str, int]:
            return (
                flips(main, outcome.conclusions.decisions)
                if outcome and outcome.conclusions
                else {}
            )

        noise = counts(self.reseeded)
        rows = {name: counts(outcome) for name, outcome in self.outcomes.items()}
        table = pd.DataFrame([*rows.values()], pd.Index([*rows], name="priors"))
        # Reweighted draws are the main fit's own, so the seed plays no part there.
        refitted = np.array([outcome.method == REFIT for outcome in self.outcomes.values()])
        table["by_chance"] = refitted * (noise.get("to_yes", 0) + noise.get("to_no", 0))
        excess = table["to_yes"] + table["to_no"] - 2 * table["by_chance"]
        changed = (excess > MOST_DECISIONS * len(main)) & table.index.map(self._trusted)
        return table.astype("Int64").assign(changed=changed)

    def _failures(self) -> list[str]:
        fits = {f'The fit under "{name}"': outcome for name, outcome in self.outcomes.items()}
        if self.reseeded:
            fits["The fit with another seed"] = self.reseeded
        return [
            f"{which} {'has NOT CONVERGED' if each.conclusions else 'FAILED'}: {each.problem}."
            for which, each in fits.items()
            if each.problem
        ]

    def verdict(
        self, rows: pd.DataFrame, decisions: pd.DataFrame | None, pulling: str | None
    ) -> tuple[bool, str]:
        """From the `rows` of both tables. Moving estimates is the purpose of the set `pulling`."""
        kinds = self.main.parameters["kind"]
        # The scale of a penalty matters only through what it does to the others.
        rows = rows.drop(kinds.index[kinds == "penalty"], level=0)
        findings, remarks = self._failures(), []
        for name, own in rows.groupby(level="priors", sort=False):
            said = _changes(own.droplevel("priors"))
            if name == pulling:
                pulled = [said.pop(kind) for kind in ("estimate", "width") if kind in said]
                remarks += [f'Under "{name}", as it intends, {pulled[0]}.'] if pulled else []
            if "borderline" in said:
                remarks.append(f'Under "{name}", {said.pop("borderline")}.')
            if decisions is not None and (counts := decisions.loc[name])["changed"]:
                said["decisions"] = (
                    f"of {counts['decisions']:,} decisions {counts['to_yes']:,} turn to yes and "
                    f"{counts['to_no']:,} to no"
                )
            findings += [f'Under "{name}", {"; ".join(said.values())}.'] if said else []
        opening = findings or [_reassurance(rows.drop([MAIN, pulling], level=1, errors="ignore"))]
        if decisions is not None and not findings:
            most = (decisions["to_yes"] + decisions["to_no"]).max()
            opening.append(f"At most {most:,} of {decisions['decisions'].max():,} decisions turn.")
        if quick := [f'"{n}"' for n, x in self.outcomes.items() if x.method == REWEIGHTED]:
            remarks.append(f"The fit's own draws were reweighted for {', '.join(quick)}.")
        return not findings, " ".join([*opening, *remarks])


def _named(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def _changes(own: pd.DataFrame) -> dict[str, str]:
    """One set's clauses, by kind of change, each with parameters first and larger shifts next."""
    own = own.iloc[np.lexsort([-own["shift"].abs(), own["unit"].notna()])]
    forms = {
        "sign": ("whether zero is excluded changes for", "{name} (now {lower:.3g} to {upper:.3g})"),
        "estimate": ("the estimate moves for", "{name} ({shift:+.1f} SDs)"),
        "width": ("the interval's width changes for", "{name} (×{width:.2g})"),
        "borderline": ("zero is at the very edge of the interval for", "{name}"),
    }
    return {
        kind: f"{words} {_named([form.format(name=n, **row) for n, row in rows.iterrows()])}"
        for kind, (words, form) in forms.items()
        if len(rows := own[own["changes"] == kind])
    }


def _reassurance(rows: pd.DataFrame) -> str:
    sentence, shifts = "No conclusion changes beyond Monte Carlo error.", rows["shift"].dropna()
    if shifts.empty:
        return sentence
    name, priors = largest = shifts.abs().idxmax()
    return (
        f'{sentence} The largest shift is {shifts[largest]:+.2f} SDs, for {name} under "{priors}".'
    )
