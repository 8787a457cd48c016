"""The triage model as a PyMC user would first write it: every effect sampled, and non-centred."""

from typing import Any

import numpy as np
import pymc as pm


def build(data: dict[str, Any]) -> pm.Model:
    subject, scales = np.array(data["subject"]) - 1, data["prior_scale"]
    with pm.Model() as model:
        priors = enumerate(zip(data["prior_mu"], data["prior_sigma"], strict=True))
        mean = np.array(data["x"]) @ pm.math.stack([pm.Normal(f"b{k}", *x) for k, x in priors])
        first, second = (pm.Normal(f"z{k}", shape=data["subjects"]) for k in range(2))
        rho = 2 * pm.Beta("share", 2, 2) - 1
        level = pm.HalfNormal("sd_level", scales[1]) * first
        slope = rho * first + pm.math.sqrt(1 - rho**2) * second
        slope *= pm.HalfNormal("sd_slope", scales[2])
        mean += level[subject] + slope[subject] * np.array(data["time"])
        pm.Normal("y", mean, pm.HalfNormal("sigma", scales[0]), observed=np.array(data["y"]))
    return model
