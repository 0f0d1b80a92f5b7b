"""Sweeps that are killed, interrupted, doubled or out of disk, here and on a Dask cluster."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import cirl_agents as ca

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")

# While the file "hold" exists, cell 2 starts a child and then keeps the GIL for ever.
SCRIPT = """
import os, subprocess, sys
from pathlib import Path
import cirl_agents as ca

HOME = os.getcwd()

def cell(n):
    if n == 2 and os.path.exists(HOME + "/hold"):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        Path(HOME, "draft").write_text(f"{os.getpid()} {child.pid} {os.getcwd()}")
        os.rename(HOME + "/draft", HOME + "/stuck")
        sum(range(10**15))
    return {"square": n * n / 7}

done = ca.sweep(cell, {"n": range(4)}, out=sys.argv[1], workers=1, scheduler=sys.argv[2] or None)
print(sum(cell.reused for cell in done.cells))
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def script(out, scheduler=""):
    command = [sys.executable, "script.py", out, scheduler]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@contextmanager
def stuck_sweep(scheduler=""):
    """A sweep with two cells finished. Once it has ended, nothing of it may be left running."""
    Path("script.py").write_text(SCRIPT)
    Path("hold").touch()
    command = [sys.executable, "script.py", "out", scheduler]
    with open("errors", "w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            until(lambda: Path("stuck").exists() or process.poll() is not None)
            assert process.poll() is None, Path("errors").read_text()
            children = [child.pid for child in psutil.Process(process.pid).children(True)]
            yield process
            process.wait(120)
        finally:
            process.kill()
    *pids, scratch = Path("stuck").read_text().split(maxsplit=2)
    until(lambda: all(map(gone, pids + children)) and not os.path.exists(scratch))
    Path("hold").unlink()


@contextmanager
def dask_cluster(home):
    """A scheduler and two worker processes on loopback, in a folder that is not the sweep's."""
    processes = []

    def start(program, *flags):
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *flags]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        variables = os.environ | {"NUMBA_NUM_THREADS": "2", "DASK_TEMPORARY_DIRECTORY": str(home)}
        with open(home / "log", "a") as log:
            processes.append(subprocess.Popen(command, cwd=home, env=variables, stderr=log))

    def logged(text):
        return (home / "log").read_text().partition(text)[2]

    try:
        start("scheduler", "--port=0")
        until(lambda: "\n" in logged("Scheduler at:"))
        address = logged("Scheduler at:").split()[0]
        for _ in range(2):
            start("worker", address, "--nthreads=1", "--no-nanny")
        until(lambda: (home / "log").read_text().count("Registered to:") == 2)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as started:
        yield started


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_goes_on_to_the_same_table(stop):
    with stuck_sweep() as process:
        assert "Another sweep is running" in script("out").stderr
        process.send_signal(stop)
    assert script("out").stdout == "2\n"
    assert script("whole").stdout == "0\n"
    for name in ("results.csv", "quantiles.csv"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


def test_a_write_that_fails_loses_no_cell():
    import resource

    def cell(size):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (limits[1], limits[1]))
        Path("data").write_bytes(bytes(size))
        return size

    def run():
        return ca.sweep(cell, {"size": [1, 2, 2**29 // 8]}, out="out", workers=1)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**25, limits[1]))
    try:
        with pytest.raises(OSError, match="finished cells are safe"):
            run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not Path("out/partial").exists()
    assert [cell.reused for cell in run().cells] == [True, True, False]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stop_ends_the_cells_on_a_cluster(cluster, stop):
    with stuck_sweep(cluster[0]) as process:
        process.send_signal(stop)
    assert script("out").stdout == "2\n"


def test_a_cluster_gets_files_and_modules_and_survives_failures(cluster, tmp_path, monkeypatch):
    address, (_, *workers) = cluster
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_factor.py").write_text("FACTOR = 3")
    Path("log.txt").write_text("7")

    def cell(log, n):
        import my_factor
        import numba

        if n == 0:
            os._exit(5)
        Path("echo.txt").write_text(log.read_text())
        y = my_factor.FACTOR * int(log.read_text()) / (n - 1)
        return {"y": y, "host": os.getppid(), "threads": numba.config.NUMBA_NUM_THREADS}

    with pytest.warns(UserWarning, match="2 of 8 cells failed"):
        done = ca.sweep(
            cell, {"n": range(8)}, fixed={"log": Path("log.txt")}, out="out", scheduler=address
        )
    assert "exit status 5" in done.cells[0].error
    assert "ZeroDivisionError" in done.cells[1].error
    table = done.table[2:]
    assert table.y.tolist() == [21 / n for n in range(1, 7)]
    assert set(table.host) <= {worker.pid for worker in workers}
    assert set(table.threads) == {1}
    assert (done.cells[-1].folder / "echo.txt").read_text() == "7"
    until(lambda: not any(psutil.Process(worker.pid).children() for worker in workers))


def test_training_on_a_cluster_gives_the_local_table(cluster, cirl, write_map):
    write_map("map.toml")
    Path("s.toml").write_text('seeds = 2\n[settings]\nenv = "map.toml"\nepisodes = 20')
    cirl(f"sweep s.toml --wandb=disabled --out=there --scheduler={cluster[0]}")
    cirl("sweep s.toml --wandb=disabled --out=here --workers=1")
    assert Path("there/quantiles.csv").read_text() == Path("here/quantiles.csv").read_text()


def test_a_lost_scheduler_is_an_error_and_loses_no_cell(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "3s")
    with dask_cluster(tmp_path_factory.mktemp("dask")) as (address, (scheduler, *_)):
        with stuck_sweep(address):
            scheduler.kill()
        assert "was lost. The finished cells are safe" in Path("errors").read_text()
    assert script("out").stdout == "2\n"
