"""Other people's machines: their code pages, read-only folders, threads and platforms."""

import os
import shutil
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import numpy  # noqa: F401 (It loads the BLAS whose threads are counted.)
import pytest
from packaging.requirements import Requirement
from threadpoolctl import threadpool_info, threadpool_limits

from cirl_agents.planning.linear.blas import one_blas_thread

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("flag", ["--help", "--method=cloning --wandb=disabled"])
def test_output_in_a_code_page_without_greek(flag, tmp_path):
    command, variables = (
        [sys.executable, ROOT / "train.py", *flag.split()],
        {"PYTHONIOENCODING": "cp1252"},
    )
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert "\\u03b" in done.stdout.decode("cp1252")


def test_the_kernels_compile_with_no_folder_to_write_to(tmp_path):
    """A file in the place of each cache folder stops even the administrator."""
    for package in ("cirl_agents", "cirl_envs"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=lambda *_: ["__pycache__"])
    for kernels in tmp_path.rglob("kernels.py"):
        (kernels.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    homes = ("HOME", "USERPROFILE", "LOCALAPPDATA", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    code = """
import cirl_agents.data.rollouts.kernels, cirl_agents.planning.linear.kernels as kernels
print(kernels.__file__)
"""
    variables = os.environ | dict.fromkeys(homes, str(home)) | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.strip()).resolve().is_relative_to(tmp_path.resolve())


def test_overlapping_threads_leave_blas_as_it_was():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    entered, first_left = threading.Event(), threading.Event()

    def second():
        with one_blas_thread():
            entered.set()
            first_left.wait()

    with threadpool_limits(2, "blas"):
        before = counts()
        with one_blas_thread():
            (thread := threading.Thread(target=second)).start()
            entered.wait()
            meanwhile = counts()
        first_left.set()
        thread.join()
        after = counts()
    if 2 not in before:
        pytest.skip("threadpoolctl cannot set this BLAS")
    assert (1 in meanwhile, after) == (True, before)


@pytest.mark.parametrize(
    ("platform", "machine", "expected"),
    [("linux", "x86_64", True), ("darwin", "arm64", True), ("darwin", "x86_64", False)],
)
def test_the_test_extra_asks_for_pytorch_only_where_there_is_one(platform, machine, expected):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needed = map(Requirement, project["optional-dependencies"]["test"])
    place = {"sys_platform": platform, "platform_machine": machine}
    chosen = [x for x in needed if x.marker is None or x.marker.evaluate(place)]
    assert (
        any(x.name in ("torch", "stable-baselines3") or "sb3" in x.extras for x in chosen)
        is expected
    )
