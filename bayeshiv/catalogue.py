"""The models that ship with the package. Each loads on first use, so none waits for another."""

# By their names in analysis files: the module in `families`, and the class.
FAMILIES = {
    "viral-decay": ("decay", "ViralDecay"),
    "viral-rebound": ("rebound", "ViralRebound"),
    "failure-risk": ("risk.model", "FailureRisk"),
    "joint-survival": ("joint.model", "JointSurvival"),
    "additive-quantile": ("quantile.model", "AdditiveQuantile"),
    "cd4-triage": ("triage.model", "CD4Triage"),
}
