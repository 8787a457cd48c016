"""The calculator of a risk fit."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

import numpy as np
from scipy.special import expit

from bayeshiv.design.formulas import Value
from bayeshiv.design.predictors import INDEX, SIDES, Recipe, parse_outcome
from bayeshiv.families.risk.equation import Equation
from bayeshiv.families.risk.measures import MEASURES
from bayeshiv.names import level_name
from bayeshiv.results.form import YES_NO, Answer, Field, Form, Remark, beyond, plausible
from bayeshiv.results.tracing import entry, quantile, where

_TRUTH = {"False": 0, "True": 1}


def _field(name: str, known: list[Any] | None, numbers: Mapping[str, Any]) -> Field:
    if known:
        return Field(name, name, choices={level_name(level): level for level in known})
    if name in numbers["binary"]:
        return Field(name, name, choices={f"{word} ({x})": x for word, x in YES_NO.items()})
    if unit := numbers["units"][name]:
        return MEASURES[name.casefold()].field(name, unit)
    return Field(name, name, *plausible(*numbers["ranges"][name]))


def _columns(recipe: Recipe) -> tuple[list[Any], list[Remark]]:
    """The columns of `Recipe.matrices` for the patient in the form, and when there are none."""
    variables = {name: entry(name) for name in recipe.needed}
    words = [variables[n] for n in recipe.needed if isinstance((recipe.levels[n] or [0])[0], str)]
    if recipe.weights:
        variables[INDEX] = sum(weight * variables[name] for name, weight in recipe.weights.items())
    for name, cutoff in recipe.cutoffs.items():
        variables[name] = where(variables[name] >= cutoff, *reversed(SIDES))
        words.append(variables[name])
    remarks: dict[str, Remark] = {}

    def coded(value: Value) -> list[Any]:
        x, levels = value.compute(variables), recipe.coding[value.text].get("levels")
        if levels is None:
            columns, known = [x], abs(x) < np.finfo(float).max
        else:
            worded = any(x is each for each in words)
            marks = [x == (name if worded else float(_TRUTH.get(name, name))) for name in levels]
            columns, known = marks[1:], sum(marks) == 1
        text = f"The model has no value of {value.text} for these entries."
        remarks[value.text] = Remark(~known, text, refuses=True)
        return columns

    columns = [prod(parts) for term in recipe.terms for parts in product(*map(coded, term))]
    return [1, *columns], list(remarks.values())


def risk_form(model: Any, equation: Equation, numbers: Mapping[str, Any]) -> Form:
    recipe = equation.recipe
    fields = [_field(name, recipe.levels[name], numbers) for name in recipe.needed]
    columns, remarks = _columns(recipe)
    odds, drawn = (
        sum(x * weight for x, weight in zip(columns, weights, strict=True))
        for weights in (equation.mean, equation.draws.T)
    )
    interval = [expit(quantile(drawn, level)) for level in (0.025, 0.975)]
    label = f"Chance of the outcome “{parse_outcome(model.formula)[0]}”"
    remarks += [beyond(name, *ends) for name, ends in numbers["ranges"].items()]
    about = [
        f"A logistic model, {model.formula}. Give each value in the unit that it had at fitting.",
        "The interval is the uncertainty of the model's coefficients. It does not allow for a "
        "clinic that differs from the fitted one, so validate the model there before use.",
        *filter(None, [numbers["recalibrated"]]),
    ]
    answer = Answer("estimate", label, expit(odds), interval, percent=True)
    return Form(model.title, fields, [answer], remarks, about=about)
