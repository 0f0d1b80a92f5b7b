"""Every test, and every process that one starts, has one BLAS thread and an offline W&B."""

import os
import re
from importlib.util import find_spec

import pytest

# Read when NumPy is first imported, which is after this file.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

if find_spec("stable_baselines3") is None:  # The test extra leaves it out on Intel Macs.

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report():
        return _skipped_if_missing((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport():
        return _skipped_if_missing((yield))


def _skipped_if_missing(report):
    missing = r"(named|import of) '?(stable_baselines3|torch)|cirl\[sb3\]"
    if report.failed and re.search(missing, report.longreprtext + report.capstderr):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, "needs PyTorch")
    return report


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
