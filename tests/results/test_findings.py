import numpy as np
import pandas as pd

from bayeshiv.results import findings

COLUMNS = ["estimate", "lower", "upper", "unit"]


def table(rows, *more):
    index = pd.Index(list(rows))
    return pd.DataFrame(list(rows.values()), index, [*COLUMNS, *more])


def test_groups_are_named_only_where_they_differ_and_differences_are_no_groups():
    days, chance = "days to 50 copies/mL", "chance of reaching 50 copies/mL"
    rows = {(arm, "time_to_suppression"): (90, 70, np.inf, days) for arm in ("A", "B", "B - A")}
    for arm, share in {"A": 0.3, "B": 0.5, "B - A": 0.2}.items():
        rows[arm, "suppressed_by_week_12"] = share, share - 0.1, share + 0.1, chance
    assert findings.of_quantities(table(rows), "arm") == [
        "The typical subject falls to 50 copies/mL after 90.0 days (70.0 to ∞).",
        "By week 12, the share who have fallen to 50 copies/mL is 30% (20% to 40%) with arm = A, "
        "and 50% (40% to 60%) with arm = B.",
    ]


def test_a_coefficient_has_its_direction_and_an_unsupported_quantile_has_no_say():
    def row(term, estimate, supported=True):
        meaning = f"change in the quantile per unit of {term}"
        return estimate, estimate - 1, estimate + 1, "cd4", "coefficient", meaning, supported

    rows = {(q, "sex[male]"): row("sex[male]", x) for q, x in {0.25: -3, 0.5: 0.5}.items()}
    rows |= {(0.5, "age"): row("age", 0.2), (0.99, "age"): row("age", 5, supported=False)}
    clear, unclear = findings.of_coefficients(table(rows, "kind", "meaning", "supported"), "cd4")
    assert clear == (
        "The quantile of cd4 is lower with sex = male than at the reference level; the difference "
        "is −3.00 cd4 (−4.00 to −2.00) at τ = 0.25. 1 of the 2 quantiles show it."
    )
    assert unclear.startswith("The data leave open whether the quantile of cd4 is higher or lower")


def test_a_ratio_is_set_against_1():
    ratios = table({"lambda1": (0.5, 0.3, 0.9, ""), "age": (1.1, 0.9, 1.3, "")})
    parameters = pd.DataFrame({"kind": "mean", "meaning": "decay rate"}, ["lambda1"])
    clear, unclear = findings.of_ratios(ratios, "hazard is", {"lambda1": "1 SD"}, parameters)
    assert clear.startswith(
        "The hazard is lower for each rise of 1 SD in the decay rate; the ratio"
    )
    assert "higher or lower with age." in unclear
