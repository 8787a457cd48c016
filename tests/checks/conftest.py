import numpy as np
import pytest

from bayeshiv.families.posterior import labelled
from bayeshiv.sampling.draws import Draws


@pytest.fixture(scope="session")
def at_truth():
    """A fit made without sampling, whose every draw is a simulated cohort's truth.

    Real draws follow the data, so this is the case in which a check fails most often by chance.
    """

    def make(model, cohort, truth):
        design, shape = model.design(cohort), (2, 4)
        true = cohort.subjects.set_index("subject").loc[list(design.subjects)]
        population = {name: np.full(shape, truth[name]) for name in design.names}
        own = {
            name: np.tile(true[name.replace("subject_", "true_")], (*shape, 1))
            for name in design.effect_names
        }
        idata = labelled(design, Draws(population, own), {"seed": "1"})
        return model.fit_type(model, cohort, idata, design.learned)

    return make
