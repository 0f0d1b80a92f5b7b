"""A module's flat parameters, its chain rule, and its stored form."""

import numpy as np
import pytest

import cirl_agents as ca

torch = pytest.importorskip("torch")
modules = pytest.importorskip("cirl_agents.irl.neural.modules")
nn = torch.nn

INPUTS = np.random.default_rng(0).normal(size=(7, 3))


class Bowl(nn.Module):
    def __init__(self, size=3):
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(size))

    def forward(self, rows):
        return -((rows - self.centre) ** 2).sum(dim=1)


def through_a_file(module, path):
    np.savez(path / "module.npz", **modules.as_arrays(module))
    with np.load(path / "module.npz", allow_pickle=False) as stored:
        return dict(stored)


def test_common_layers_come_back_with_no_pickle(tmp_path):
    bend = nn.LeakyReLU(0.3)
    inner = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.GELU("tanh"))
    layers = nn.Linear(3, 4), bend, inner, nn.LayerNorm(4), bend, nn.Dropout(), nn.Linear(4, 1)
    mixed = nn.Sequential(*layers, nn.Flatten(0))
    mixed(torch.tensor(INPUTS).float())  # This moves the running means.
    mixed[0].bias.requires_grad_(False)
    state = torch.get_rng_state()
    scaled = modules.Calibrated(modules.default_network(3), INPUTS[0], INPUTS[1], 2.0, -1.0)
    for module in (modules.own_copy(mixed), scaled):
        flat = np.random.default_rng(1).normal(size=len(modules.flat_parameters(module)))
        modules.set_parameters(module, flat)
        again = modules.from_arrays(through_a_file(module, tmp_path))
        assert (modules.flat_parameters(again) == flat).all()
        assert (modules.outputs_of(again, INPUTS)[0] == modules.outputs_of(module, INPUTS)[0]).all()
    assert (torch.get_rng_state() == state).all()


def test_another_module_is_filled_into_a_copy_of_one_that_is_given(tmp_path):
    module, blank, centre = Bowl(), Bowl(), np.array([1.0, 2.0, 3.0])
    modules.set_parameters(module, centre)
    arrays = through_a_file(module, tmp_path)
    values, backward = modules.outputs_of(modules.from_arrays(arrays, blank), INPUTS)
    assert values == pytest.approx(-((INPUTS - centre) ** 2).sum(axis=1))
    assert backward(np.arange(7.0)) == pytest.approx(2 * np.arange(7) @ (INPUTS - centre))
    assert not blank.centre.any()
    with pytest.raises(ca.InputError, match="Give a module of the same class"):
        modules.from_arrays(arrays)
    with pytest.raises(ca.InputError, match="does not suit"):
        modules.from_arrays(arrays, Bowl(4))


def test_damaged_arrays_are_refused():
    arrays = modules.as_arrays(nn.Linear(3, 1))
    layout = str(arrays["layout"])
    changes = [{"state/bias": np.array([np.nan])}, {"layout": "{"}, {"layout": "[]"}]
    changes += [{"layout": layout.replace(*x)} for x in [("Linear", "Module"), ("3", "3" * 12)]]
    for change in changes:
        with pytest.raises(ca.InputError, match="is damaged"):
            modules.from_arrays(arrays | change)
