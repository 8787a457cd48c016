import builtins
import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayeshiv.design.coding import design_columns
from bayeshiv.design.formulas import DEEPEST_BRACKETS, FUNCTIONS, MOST_OPERATORS, parse, variables
from bayeshiv.design.predictors import parse_outcome
from bayeshiv.design.regression import parse_regression
from bayeshiv.design.trend import parse_trend
from bayeshiv.errors import DataError

TABLE = pd.DataFrame(
    {
        "age": [20, 30, 45, 65],
        "x": [0.5, 1.0, 1.5, 2.5],
        "arm": ["B", "A", "C", "A"],
        "site": [10, 2, 2, 10],
        "male": [True, False, False, True],
        "copies": [3_000_000, 50, 700, 9_000_000],
        "odd name": [1.0, 2.0, 4.0, 9.0],
    },
    index=list("pqrs"),
)
AGE, X = TABLE["age"].to_numpy(), TABLE["x"].to_numpy()


def columns(formula, table=TABLE, coding=None):
    made = design_columns(parse(formula), dict(table), {} if coding is None else coding)
    return {name: values.tolist() for name, values in made.items()}


def test_numbers_are_centred_and_factors_compared_with_their_first_level():
    assert columns("age + arm + male + C(site)") == {
        "age": [-20, -10, 5, 25],
        "arm[B]": [1, 0, 0, 0],
        "arm[C]": [0, 0, 1, 0],
        "male": [1, 0, 0, 1],
        "C(site)[10]": [1, 0, 0, 1],
    }
    assert list(columns("C(arm, ref='B')")) == ["C(arm)[A]", "C(arm)[C]"]
    assert list(columns("C(site, ref=10)")) == ["C(site)[2]"]
    assert list(columns("C(male, ref=True)")) == ["C(male)[False]"]
    assert columns("age * male")["age:male"] == [-20, 0, 0, 25]
    assert columns("`odd name`") == {"odd name": [-3, -2, 0, 5]}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("log10(age)", np.log10(AGE)),
        ("I(age / 10 - x * 2)", AGE / 10 - X * 2),
        ("exp(-x**2)", np.exp(-(X**2))),
        ("exp((-x)**2)", np.exp(X**2)),
        ("I(x**-2)", X**-2),
        ("I(2**x**2)", 2**X**2),
        ("I(2**-x**2)", 2 ** -(X**2)),
        ("I((age > 25) + (age > 40))", np.array([0, 1, 2, 2])),
        ("I(male + male)", np.array([2, 0, 0, 2])),
        ("I(-male)", np.array([-1, 0, 0, -1])),
        ("I(copies * copies * copies)", TABLE["copies"].to_numpy(float) ** 3),
    ],
)
def test_arithmetic_means_what_it_does_on_paper(formula, expected):
    (found,) = columns(formula).values()
    assert found == pytest.approx(expected - expected.mean())


def test_a_chain_of_comparisons_is_refused():
    with pytest.raises(DataError, match="one comparison"):
        columns("I(25 < age < 50)")


def test_quoted_text_is_not_taken_for_the_column_of_that_name():
    table = TABLE.assign(A=["B", "A", "A", "B"])
    assert list(columns("I(arm == 'A') + I(arm == A)", table).values()) == [
        [0, 1, 0, 1],
        [1, 1, 0, 0],
    ]


def test_a_second_reference_level_is_not_silently_ignored():
    coding = {}
    columns("C(arm)", coding=coding)
    with pytest.raises(DataError, match="reference"):
        columns("C(arm, ref='B')", coding=coding)


def test_new_subjects_are_coded_as_the_fitted_ones_were():
    coding = {}
    columns("age + arm + C(site)", coding=coding)
    coding = json.loads(json.dumps(coding))
    new = pd.DataFrame({"age": [50], "arm": ["C"], "site": [10.0]}, index=["t"])
    expected = {"age": [10], "arm[B]": [0], "arm[C]": [1], "C(site)[10]": [1]}
    assert columns("age + arm + C(site)", new, coding) == expected
    with pytest.raises(DataError, match="never saw"):
        columns("arm", new.assign(arm="D"), coding)
    with pytest.raises(DataError, match="holds text"):
        columns("age", new.assign(age="old"), coding)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("log(age - 20)", "not finite for subjects p"),
        ("log(arm)", "needs numbers"),
        ("I(age > 0)", "same for every subject"),
        ("C(arm, ref='Z')", "no level"),
        ("age:male", "without the term"),
        ("age - 1", "cannot be joined"),
        ("0 + age", "intercept always stays"),
        ("age male", "operator is missing"),
        ("y ~ age", "cannot be joined"),
        ("(1 | arm)", "cannot be joined"),
        ("", "syntax"),
        ("I(age * 9**9**9**9)", "not finite"),
        ("age + " * 2000 + "x", "10,000 characters"),
        ("age + " * 250 + "x", "more than 200 terms"),
        ("I(" + "age + " * 400 + "x)", "300 operators"),
        ("I(" + "-" * 5000 + "x)", "300 operators"),
        ("log(" * 21 + "age" + ")" * 21, "20 deep"),
        ("(" * 4000 + "age" + ")" * 4000, "20 deep"),
        ("I(age * " + "9" * 400 + ")", "syntax"),
        ("I(age * 2²)", "syntax"),
        ("`age", "syntax"),
        ("*".join(["(a + b + c + d + e + f + g + h)"] * 30), "more than 200 terms"),
        (":".join(["(a + b + c + d + e + f + g + h)"] * 30), "more than 200 terms"),
        ("a*b*c*d*e*f*g*h*i*j*k*l*m*n*o*p*q*r*s*t*u*v*w*x*y*z", "more than"),
    ],
)
def test_unusable_formulas_say_why(formula, message):
    with pytest.raises(DataError, match=message) as refusal:
        columns(formula)
    assert len(str(refusal.value)) < 700


def test_the_longest_chain_that_is_allowed_can_be_computed():
    formula = "I(" * DEEPEST_BRACKETS + "x + " * MOST_OPERATORS + "x" + ")" * DEEPEST_BRACKETS
    (found,) = columns(formula).values()
    assert found == pytest.approx((MOST_OPERATORS + 1) * (X - X.mean()))


def test_factors_cannot_multiply_past_the_limit():
    table = pd.DataFrame({name: np.arange(100) // step for name, step in {"a": 2, "b": 3}.items()})
    with pytest.raises(DataError, match="over 200 coefficients"):
        columns("C(a) * C(b)", table)
    with pytest.raises(DataError, match="101 levels"):
        columns("C(a)", pd.DataFrame({"a": range(101)}))


@pytest.mark.parametrize(
    "formula",
    [
        "probe(age)",
        "np.probe(age)",
        "I(probe(age))",
        "{probe(age)}",
        "log(age, probe(1))",
        "C(arm, ref=probe(1))",
        "eval('probe(1)')",
        "probe(age)(age)",
        "`probe`(age)",
        "age.apply(probe)",
        "log(x=probe(1))",
        "scale(age)",
    ],
)
def test_no_function_outside_the_list_runs(formula, monkeypatch):
    calls = []
    for home in (builtins, np):
        monkeypatch.setattr(home, "probe", calls.append, raising=False)
    with pytest.raises(DataError):
        columns(formula)
    assert not calls


PIECES = [
    *("age", "arm", "male", "x", "log(", "C(", "I(", "exp(", "(", ")", ")", ",", "ref=", "'A'"),
    *("1", "2.5", "None", "True", "+", "-", "*", "**", ":", "/", "==", ">", "[", "]", "`", " "),
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join), st.sampled_from(["{}", "I({})"]))
def test_any_text_gives_finite_columns_or_a_data_error(text, frame):
    with suppress(DataError):
        formula = frame.format(text)
        if set(variables(formula)) <= set(TABLE):
            assert np.isfinite(list(columns(formula).values())).all()


ANY_PIECE = st.sampled_from(
    [*PIECES, "s(", "|", "~", "by=", "k=", "0", "{", "}", "²", "٣", "9" * 400]
)


@settings(max_examples=300)
@given(st.lists(ANY_PIECE | st.text(max_size=2), max_size=8).map("".join))
def test_every_kind_of_formula_is_parsed_or_refused(text):
    for frame in ("{}", "y ~ {}", "{} ~ x", "y ~ s({})", "y ~ x + ({} | subject)"):
        for parser in (parse, parse_outcome, parse_regression, parse_trend):
            with suppress(DataError):
                assert parser(frame.format(text)) is not None


CALLED = [
    *FUNCTIONS,
    "C",
    "eval",
    "print",
    "np.log",
    "x.sum",
    "`log `",
    "Log",
    "sin",
    "scale",
    "bs",
]
EXPRESSIONS = st.recursive(
    st.just(("x", frozenset())),
    lambda inner: (
        st.builds(lambda f, a: (f"{f}({a[0]})", a[1] | {f}), st.sampled_from(CALLED), inner)
        | st.builds(
            lambda a, symbol, b: (f"({a[0]} {symbol} {b[0]})", a[1] | b[1]),
            inner,
            st.sampled_from(["+", "*", "/", "**"]),
            inner,
        )
    ),
    max_leaves=5,
)


@settings(max_examples=200)
@given(EXPRESSIONS)
def test_an_expression_is_accepted_exactly_if_every_function_in_it_is_listed(expression):
    text, called = expression
    if called <= {*FUNCTIONS, "C"}:
        assert variables(f"I({text})") == ["x"]
    else:
        with pytest.raises(DataError, match="cannot call"):
            parse(f"I({text})")
