"""Tables of a fit as a whole: parameters, smooths, typical curves and quantities by group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtrit

from bayeshiv.design import splines
from bayeshiv.design.additive import AdditiveDesign
from bayeshiv.design.stages import MOST_GROUPS, correlation
from bayeshiv.errors import DataError
from bayeshiv.families.quantile import grid
from bayeshiv.families.quantile.prediction import INTERVAL, band
from bayeshiv.names import level_name
from bayeshiv.resampling.calibration import Calibrated

_POINTS, _AVERAGED_ROWS, _GROUP_ROWS = 60, 200, 400
PERCENTS = (5, 25, 50, 75, 95)


def between_subjects(design: AdditiveDesign, covariance: np.ndarray) -> dict[str, np.ndarray]:
    """The effects' SDs and correlations by name, from draws of their covariance."""
    sds, place = np.sqrt(np.einsum("dii->id", covariance)), list(design.effects).index
    draws = {f"sd_{name}": sd for name, sd in zip(design.effects, sds, strict=True)}
    for pair in design.stage.pairs:
        i, j = map(place, pair)
        draws[correlation(*pair)] = covariance[:, i, j] / sds[i] / sds[j]
    return draws


def parameters(design: AdditiveDesign, raw: pd.DataFrame, calibrated: Calibrated) -> pd.DataFrame:
    """The raw summary with calibrated coefficients, and SDs and correlations of the effects."""
    table, columns = raw.copy(), ["estimate", "se", "lower", "upper"]
    fixed = np.column_stack([calibrated.estimate, calibrated.se, *calibrated.interval()])
    table.loc[list(design.fixed), columns] = fixed[: len(design.fixed)]
    for name, x in between_subjects(design, calibrated.effect_covariance).items():
        table.loc[name, columns] = x.mean(), x.std(ddof=1), *np.quantile(x, [0.025, 0.975])
    return table.assign(supported=calibrated.supported)


def contrasts(calibrated: Calibrated, weights: np.ndarray) -> pd.DataFrame:
    """Weighted sums of the coefficients, with their `se`, degrees of freedom and 95% intervals."""
    se = np.sqrt(np.sum(weights @ calibrated.covariance * weights, axis=1))
    df = calibrated.degrees(weights)
    values = band(weights @ calibrated.estimate, se, stdtrit(df, 0.975))
    return pd.DataFrame(values, columns=INTERVAL).assign(se=se, df=df)


def _by_quantile(fits: Sequence[Calibrated], weights: np.ndarray, **columns: Any) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({"quantile": each.quantile, **columns})
        .join(contrasts(each, weights)[INTERVAL])
        .assign(supported=each.supported)
        for each in fits
    )


def smooths(design: AdditiveDesign, fits: Sequence[Calibrated], at: Any) -> pd.DataFrame:
    if not design.blocks:
        raise DataError("The formula has no smooth, such as s(time).")
    tables = []
    for name, block in design.blocks.items():
        basis = design.learned["bases"][name]
        x = np.linspace(basis["sites"][0], basis["sites"][-1], _POINTS) if at is None else at
        weights = np.zeros((len(x), design.matrix.shape[1]))
        weights[:, block] = splines.evaluate_basis(basis, x)
        covariate = design.curves[name][0].of.text
        outside = (x < basis["sites"][0]) | (x > basis["sites"][-1])
        columns = {"term": name, "covariate": covariate, "x": x, "extrapolated": outside}
        tables.append(_by_quantile(fits, weights, **columns))
    return pd.concat(tables, ignore_index=True)


def term_weights(design: AdditiveDesign) -> dict[str, np.ndarray]:
    """Each fixed coefficient, and the slope of the straight line that is closest to each smooth."""
    weights = dict(zip(design.fixed, np.eye(design.matrix.shape[1]), strict=False))
    for name, block in design.blocks.items():
        _, x, multiplier = design.curves[name]
        x = x[multiplier != 0]
        basis = splines.evaluate_basis(design.learned["bases"][name], x)
        weights[f"{name} trend"] = trend = np.zeros(design.matrix.shape[1])
        trend[block] = (x - x.mean()) @ basis / (len(x) * x.var())
    return weights


def _sample(design: AdditiveDesign, count: int) -> np.ndarray:
    return np.linspace(0, len(design.rows) - 1, min(len(design.rows), count)).astype(int)


def groups(design: AdditiveDesign, by: str | None) -> dict[str, AdditiveDesign]:
    """For each level, all the visits as if they had that level."""
    if by is None:
        return {"all": design}
    if by not in design.variables:
        raise DataError(f"{by!r} is not in the formula, which has {', '.join(design.variables)}.")
    if by not in design.factors:
        raise DataError(f"{by!r} has more than {MOST_GROUPS} values, too many to list.")
    levels = {
        level_name(x): x for x in design.variables[by].drop_duplicates().sort_values().tolist()
    }
    coding = design.learned["coding"]
    order = (coding.get(by) or coding.get(f"C({by})", {})).get("levels", levels)
    return {name: design.take(slice(None), **{by: levels[name]}) for name in order}


def typical_curves(
    by_group: Mapping[str, AdditiveDesign], fits: Sequence[Calibrated], along: str
) -> pd.DataFrame:
    """A subject with no effects, averaged over the visits' other covariates."""
    tables = []
    for group, design in by_group.items():
        low, high = design.learned["ranges"][along]
        x = np.linspace(low, high, _POINTS)
        rows = _sample(design, _AVERAGED_ROWS)
        moved = design.take(np.tile(rows, len(x)), **{along: np.repeat(x, len(rows))})
        weights = moved.matrix.reshape(len(x), len(rows), -1).mean(axis=1)
        outside = moved.extrapolated.reshape(len(x), -1).any(axis=1)
        table = _by_quantile(fits, weights, group=group, covariate=along, x=x, extrapolated=outside)
        ordered = np.sort(table["estimate"].to_numpy().reshape(len(fits), -1), axis=0).ravel()
        table[INTERVAL] += (ordered - table["estimate"].to_numpy())[:, None]
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _population_draws(
    design: AdditiveDesign, supported: Sequence[Calibrated], level: float | None
) -> np.ndarray:
    """(draw, quantity) over all the visits: `PERCENTS`, then any chance. Draw 0 is the estimate."""
    some = design.take(_sample(design, _GROUP_ROWS))
    pieces = [(many, few.astype(np.float32)) for _, many, few in grid.new_visits(some, supported)]
    many = np.concatenate([many.ravel() for many, _ in pieces])
    few = np.hstack([few.reshape(len(few), -1) for _, few in pieces])
    draws = grid.percentiles(many, few, np.array(PERCENTS) / 100)
    if level is None:
        return draws
    # On the normal-score scale, where an interval cannot pass 0 or 1.
    shares = np.append((many < level).mean(), (few < level).mean(axis=1))
    scores = ndtri(shares.clip(1 / few.shape[1], 1 - 1 / few.shape[1]))
    return np.column_stack([draws, scores[0] + scores[1:] - scores[1]])


def _population_rows(
    by_group: Mapping[str, AdditiveDesign], supported: Sequence[Calibrated], threshold: float | None
) -> dict[str, dict[str, tuple[Any, ...]]]:
    """By group or difference, then by quantity: `INTERVAL`, the unit, and `beyond_grid`."""
    first, *others = by_group
    response, count = by_group[first].formula.response, len(PERCENTS)
    units = {f"population_percentile_{percent}": response.column for percent in PERCENTS}
    level = None if threshold is None else float(response.forward(threshold))
    if threshold is not None:
        units[f"chance_below_{threshold:g}"] = "share of visits"

    def reported(values: np.ndarray) -> np.ndarray:
        return np.hstack([response.inverse(values[:, :count]), ndtr(values[:, count:])])

    draws = {group: _population_draws(x, supported, level) for group, x in by_group.items()}
    bands, beyond = {}, {}
    for group, x in draws.items():
        bands[group] = reported(band(x[0], x[1:].std(axis=0, ddof=1)).T)
        shares = np.append(np.array(PERCENTS) / 100, bands[group][0, count:])
        beyond[group] = (shares < supported[0].quantile) | (shares > supported[-1].quantile)
    for group in others:
        gaps, name = reported(draws[group]) - reported(draws[first]), f"{group} - {first}"
        bands[name] = np.vstack(
            [gaps[0], np.quantile(gaps[1:], [0.025, 0.975], 0, method="weibull")]
        )
        beyond[name] = beyond[group] | beyond[first]
    return {
        group: {
            name: (*values[:, k], unit, beyond[group][k])
            for k, (name, unit) in enumerate(units.items())
        }
        for group, values in bands.items()
    }


def derived(
    by_group: Mapping[str, AdditiveDesign],
    fits: Sequence[Calibrated],
    supported: Sequence[Calibrated],
    threshold: float | None,
) -> pd.DataFrame:
    first, *others = by_group
    unit = by_group[first].formula.response.text
    means = {group: design.matrix.mean(axis=0) for group, design in by_group.items()}
    outside = {group: design.extrapolated.any() for group, design in by_group.items()}
    for level in others:
        means[f"{level} - {first}"] = means[level] - means[first]
        outside[f"{level} - {first}"] = outside[level] | outside[first]
    population = _population_rows(by_group, supported, threshold) if supported else {}
    rows = {}
    for group, weights in means.items():
        for each in fits:
            values = contrasts(each, weights[None])[INTERVAL].iloc[0]
            name = f"subject_quantile_{each.quantile:g}"
            rows[group, name] = *values, unit, False, outside[group], each.supported
        for name, row in population.get(group, {}).items():
            rows[group, name] = *row, outside[group], True
    index = pd.MultiIndex.from_tuples(rows, names=["group", "quantity"])
    columns = [*INTERVAL, "unit", "beyond_grid", "extrapolated", "supported"]
    return pd.DataFrame([*rows.values()], index, columns)
