"""The graph of the change-point mixed model, with each patient's effects integrated out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeshiv.design.curves import Tensor
from bayeshiv.families.triage.joining import SPREADS, TriageDesign
from bayeshiv.graph.additive import CORRELATIONS
from bayeshiv.graph.priors import Prior

PARTIAL, ROW = "partial_Intercept_time", "cd4_row"


def build_graph(design: TriageDesign, priors: Mapping[str, Prior]) -> Any:
    """A patient's counts are normal, with covariance sigma² I + level level' + slope slope'."""
    import pymc as pm
    import pytensor.tensor as pt

    subject, time, count = design.subject, design.fitted.time, len(design.patients)

    def by_patient(x: Tensor) -> Tensor:
        return pt.zeros(count)[subject].inc(x)

    def logp(value: Tensor, mean: Tensor, level: Tensor, slope: Tensor, sigma: Tensor) -> Tensor:
        r, a, b = (value - mean) / sigma, level / sigma, slope / sigma
        aa, ab, bb = 1 + by_patient(a * a), by_patient(a * b), 1 + by_patient(b * b)
        ar, br, determinant = by_patient(a * r), by_patient(b * r), aa * bb - ab * ab
        explained = (bb * ar * ar - 2 * ab * ar * br + aa * br * br) / determinant
        rows = r * r + pt.log(2 * np.pi * sigma**2)
        return -(rows.sum() + (pt.log(determinant) - explained).sum()) / 2

    def dist(mean: Tensor, level: Tensor, slope: Tensor, sigma: Tensor, size: Any) -> Tensor:
        effects = pm.Normal.dist(size=(2, count))[:, subject]
        return pm.Normal.dist(mean + level * effects[0] + slope * effects[1], sigma)

    with pm.Model(coords={ROW: design.position[design.is_fitted]}) as model:
        values = {n: x.variable(n) for n, x in priors.items() if n != CORRELATIONS}
        if CORRELATIONS in priors:
            # For two effects, LKJ makes (1 + the correlation) / 2 a symmetric Beta variable.
            eta = priors[CORRELATIONS].inputs(CORRELATIONS)["eta"]
            values[SPREADS[3]] = pm.Deterministic(SPREADS[3], 2 * pm.Beta(PARTIAL, eta, eta) - 1)
        sigma, sd_level, sd_slope, rho = (values.get(name, 0.0) for name in SPREADS)
        coefficients = pt.stack([values[name] for name in design.terms.names])
        pm.CustomDist(
            "cd4",
            pt.dot(pm.Data("design_matrix", design.matrix), coefficients),
            sd_level + sd_slope * rho * time,
            sd_slope * pt.sqrt(1 - rho**2) * time,
            sigma,
            logp=logp,
            dist=dist,
            signature="(n),(n),(n),()->(n)",
            observed=design.value,
            dims=ROW,
        )
    return model
