import numpy as np
import pytest

from cirl_envs import CMDP, load_cmdp


@pytest.fixture
def random_model():
    """Make a seeded CMDP with 3 actions and 2 costs, whose values have `axes` leading axes."""

    def make(axes=2, n_states=5, *, terminal=False, masked=False, **options):
        rng = np.random.default_rng(0)
        shape = (n_states, 3, n_states)[:axes]
        reward, costs = rng.normal(size=shape), rng.normal(size=(*shape, 2))
        transitions = rng.dirichlet(np.ones(n_states), (n_states, 3))
        if terminal:
            options["terminal"] = np.arange(n_states) == n_states - 1
            if axes > 1:
                reward[-1] = costs[-1] = 0
        if masked:
            options["allowed"] = np.arange(3) != np.arange(n_states)[:, None] % 3
            transitions[~options["allowed"]] = 0
        initial = rng.dirichlet(np.ones(n_states))
        return CMDP(
            transitions, initial, 0.6, reward=reward, costs=costs, budgets=[1, np.inf], **options
        )

    return make


@pytest.fixture
def load_text(tmp_path):
    """Load a map from its text."""

    def load(text):
        path = tmp_path / "map.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_cmdp(path)

    return load
