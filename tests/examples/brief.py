"""Shortens every fit and bootstrap, so that all the examples can run in a few minutes."""

from functools import wraps

from bayeshiv.families.family import Family

_fit, _estimate = Family.fit, Family._estimate


@wraps(_fit)
def fit(self, cohort, **options):
    return _fit(self, cohort, **options | {"chains": 2, "draws": 100, "ess": 10})


def estimate(self, cohort, seed, bootstrap, *others, **own):
    return _estimate(self, cohort, seed, min(bootstrap, 3), *others, **own)


Family.fit, Family._estimate = fit, estimate
