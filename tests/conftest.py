"""Every test, and every process that one starts, has one BLAS thread and an offline W&B."""

import os
import re
from importlib.util import find_spec

import pytest

# Read when NumPy is first imported, which is after this file.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

# The test extra leaves Stable-Baselines3 out on Intel Macs.
NO_SB3 = find_spec("stable_baselines3") is None
collect_ignore_glob = ["*ppo.py", "*sb3.py", "*test_experts.py"] * NO_SB3


def pytest_runtest_setup(item):
    if NO_SB3 and re.search(r"(?<![a-z])ppo|sb3|agents\.md", item.name):
        pytest.skip("Stable-Baselines3 is not installed")


@pytest.fixture(scope="session", autouse=True)
def _offline_wandb(tmp_path_factory):
    home = tmp_path_factory.mktemp("wandb")
    with pytest.MonkeyPatch.context() as patch:
        for variable in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(variable)
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        # A test that leaves offline mode finds no login, and so stays offline.
        patch.setenv("NETRC", str(home / "netrc"))
        for folder in ("DIR", "DATA_DIR", "CACHE_DIR", "CONFIG_DIR"):
            patch.setenv(f"WANDB_{folder}", str(home))
        yield
