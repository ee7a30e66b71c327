"""A saved state names each field, and one that does not fit is refused."""

import numpy as np
import pytest

from aso_ray.core.errors import InputError
from aso_ray.workloads.tabular.models import compiled
from tests.tabular.tables import as_rows, assert_same_state, haphazard, learner_of, teach


@pytest.fixture
def state():
    learner = learner_of("stack", regression=True)
    teach(learner, as_rows(*haphazard(200, regression=True)))
    return learner.state()


def test_records_are_saved_by_field_name(state):
    assert state["pipeline.table.rows"].tolist() == [200]
    assert state["pipeline.features.average"][:2] == pytest.approx(50, abs=2)
    assert not any(array.dtype == np.uint8 or array.dtype.names for array in state.values())


def test_what_a_state_lacks_keeps_its_starting_value(state):
    learner, name = learner_of("stack", regression=True), "stack.steady.state.noise"
    assert state.pop(name) < 0.5
    learner.load_state(state)
    assert_same_state(learner.state(), state | {name: np.ones(1)})


@pytest.mark.parametrize("change", [-1, 1])
def test_a_shape_that_does_not_fit_is_refused(state, change):
    name = "pipeline.features.average"
    state[name] = np.zeros(len(state[name]) + change)
    with pytest.raises(InputError, match=name):
        learner_of("stack", regression=True).load_state(state)


def test_another_models_state_is_refused(state):
    with pytest.raises(InputError, match="the saved model"):
        learner_of(compiled.OdlConfig(layers=2, width=64), regression=True).load_state(state)
