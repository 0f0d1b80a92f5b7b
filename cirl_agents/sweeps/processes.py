"""Worker processes with one thread each, which end when the process that started them does.

A shared pool of `concurrent.futures` would not do: one death there fails every cell, its workers
outlive a killed parent, and it runs the caller's script again in each of them.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path

from cirl_agents.sweeps.grid import Job, JobList
from cirl_agents.sweeps.worker import Files, Outcome, Request, write_files

# PyTorch reads the variables of OMP and MKL.
_LIBRARIES = ("OMP", "MKL", "OPENBLAS", "BLIS", "NUMBA", "NUMEXPR")
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in _LIBRARIES} | {"VECLIB_MAXIMUM_THREADS": "1"}

# These name or resume a single W&B run, so with them all of a sweep's cells would be that run.
OF_ONE_RUN = ("WANDB_RUN_ID", "WANDB_RESUME", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")

_SERVE = "from cirl_agents.sweeps.worker import serve; serve()"

# The guard kills the worker when its own input closes, which happens however the parent ends.
# It is a process because a thread would never run while a cell holds the GIL.
_GUARD = """
import os, shutil, sys
sys.stdin.read()
try:
    getattr(os, "killpg", os.kill)(int(sys.argv[1]), 9)
except OSError:
    pass
shutil.rmtree(sys.argv[2], ignore_errors=True)
"""


class Process:
    """One worker in a scratch folder, and the guard that ends it with all that it started."""

    def __init__(self, variables: Mapping[str, str], modules: Files) -> None:
        """`modules` are source files that it can import."""
        self._home = tempfile.mkdtemp(prefix="cirl-sweep-")
        write_files(Path(self._home), modules)
        path = os.pathsep.join([self._home, *map(os.path.abspath, sys.path)])
        inherited = {name: x for name, x in os.environ.items() if name not in OF_ONE_RUN}
        self._worker = subprocess.Popen(
            [sys.executable, "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._home,
            env={**variables, **inherited, **ONE_THREAD, "PYTHONPATH": path},
            start_new_session=True,
        )
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD, str(self._worker.pid), self._home],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self.alive = True

    def ask(self, request: Request) -> Outcome:
        """Compute a cell. If the worker dies of it, that is the outcome."""
        assert self._worker.stdin and self._worker.stdout  # noqa: PT018
        try:
            pickle.dump(request, self._worker.stdin)
            self._worker.stdin.flush()
            outcome: Outcome = pickle.load(self._worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._worker.wait(5)  # For its own exit status, and not the guard's signal.
            self.close()
            status = self._worker.returncode
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            hint = " Memory may have run out: try fewer workers." * (status == -9)
            return Outcome(error=f"The worker process died ({cause}).{hint}")
        return outcome

    def stop(self) -> None:
        """End the worker, from any thread. An `ask` that is under way returns."""
        assert self._guard.stdin
        self.alive = False
        self._guard.stdin.close()

    def close(self) -> None:
        """End the worker and wait for that, from the thread that uses it."""
        assert self._worker.stdin and self._worker.stdout  # noqa: PT018
        self.stop()
        self._guard.wait()
        self._worker.kill()
        self._worker.wait()
        self._worker.stdout.close()
        with suppress(OSError):
            self._worker.stdin.close()
        shutil.rmtree(self._home, ignore_errors=True)


class Local:
    """Computes cells on this machine, with as many processes as threads call `compute` at once."""

    def __init__(self, plan: JobList, variables: Mapping[str, str]) -> None:
        own = getattr(os, "sched_getaffinity", None)
        self.capacity = len(own(0)) if own else os.cpu_count() or 1
        self._function, self._variables = plan.function, variables
        self._idle: list[Process] = []
        self._busy: set[Process] = set()
        self._lock, self._closed = threading.Lock(), False

    def compute(self, job: Job) -> Outcome:
        """Wait for the outcome of `job`."""
        with self._lock:
            if self._closed:
                raise CancelledError
            process = self._idle.pop() if self._idle else Process(self._variables, {})
            self._busy.add(process)
        arguments = {name: value.argument for name, value in job.values.items()}
        outcome = process.ask(Request(self._function, arguments))
        with self._lock:
            self._busy.remove(process)
            if process.alive:
                self._idle.append(process)
                return outcome
        process.close()
        return outcome

    def close(self) -> None:
        """End every worker, busy or not."""
        with self._lock:
            self._closed = True
            for process in (*self._busy, *self._idle):
                process.stop()
        while self._idle:
            self._idle.pop().close()
