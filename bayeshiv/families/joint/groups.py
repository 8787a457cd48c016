"""Groups whose markers differ in a way that the hazard follows and the model leaves out."""

import pandas as pd

from bayeshiv.design.joint import JointDesign

# The chance of a false alarm, for each covariate.
_LEVEL = 0.01


def unexplained(design: JointDesign, effects: pd.DataFrame, by: str) -> str:
    """A caution about survival by this covariate, or "". `effects` is `fit.effects()`.

    A group's survival is that of new subjects, whose deviations have mean 0. If the group's own do
    not, its curve misses that part of its risk.
    """
    from scipy.stats import f_oneway

    hazard, cd4 = design.hazard, design.stage("cd4")
    if hazard is None:
        return ""
    counts = cd4.parameters if cd4 else ()
    followed = dict.fromkeys([*hazard.links, *(counts if hazard.current else ())])
    remedies = {}
    for name in followed:
        own = effects[effects["parameter"] == name]
        levels = design.variables[by].loc[own["subject"]].to_numpy()
        groups = [x for _, x in own["estimate"].groupby(levels)]
        if 1 < len(groups) < len(own) and f_oneway(*groups).pvalue < _LEVEL / len(followed):
            term = name.removeprefix("cd4_").replace("Intercept", "")
            place = f"{by}{f':{term}' * bool(term)} to cd4_model"
            remedies[name] = place if name in counts else f"{by} to the covariates of {name}"
    if not remedies:
        return ""
    return (
        f"Survival by {by} is incomplete: the groups differ in {' and '.join(remedies)}, which the "
        f"hazard follows, and their curves leave that out. Add {', and '.join(remedies.values())}."
    )
