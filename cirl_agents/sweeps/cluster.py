"""Cells on a Dask cluster.

A Dask thread hands its cell to a worker process like a local one. So a cell has one thread and a
folder of its own however the cluster was started, cannot crash a Dask worker, and can be stopped.
"""

import threading
import uuid
import warnings
from collections.abc import Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any

from cirl_agents.errors import RunWarning
from cirl_agents.sweeps.grid import Job, JobList, Value
from cirl_agents.sweeps.processes import Process
from cirl_agents.sweeps.worker import Argument, Outcome, Request
from cirl_envs.errors import InputError, needing_extra

IDLE_SECONDS = 3.0  # How long a process on the cluster waits for its sweep's next cell.
SMALL_BYTES = 1000  # A value up to this size goes with each cell; a larger one is sent once.

# On a Dask worker: each idle process, with its sweep and the timer that will end it.
_idle: dict[Process, tuple[str, threading.Timer]] = {}
_lock = threading.Lock()


class Cluster:
    """Computes cells through the scheduler at an address."""

    def __init__(self, address: str, plan: JobList, variables: Mapping[str, str]) -> None:
        with needing_extra("dask", "A scheduler"):
            import distributed
        self._dask: Any = distributed
        self._address, self._sweep = address, uuid.uuid4().hex
        try:
            self._client = self._dask.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Give the address that "
                "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
            ) from None
        threads = sum(self._client.nthreads().values())
        if not threads:
            RunWarning._issue(
                f"The cluster at {address} has no workers yet. The sweep waits for some."
            )
        self.capacity = max(2 * threads, 64)  # Cells queued at once; the cluster may grow.
        code = plan.fingerprints
        self._shared = self._send((plan.function, code.sources, code.modules, dict(variables)))
        self._arguments: dict[Value, Any] = {}
        for value in dict.fromkeys(value for job in plan.jobs for value in job.values.values()):
            pickled, files = value.argument
            large = files or len(pickled) > SMALL_BYTES
            self._arguments[value] = self._send(value.argument) if large else value.argument

    def _send(self, data: object) -> Any:
        """Put `data` on the cluster once. Unlike scattered data, it outlives a worker's death."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask's, about size.
            return self._client.submit(_Opaque(data), key=f"cirl-input-{uuid.uuid4().hex}")

    def compute(self, job: Job) -> Outcome:
        """Wait for the outcome of `job`."""
        arguments = {name: self._arguments[value] for name, value in job.values.items()}
        key = f"cirl-cell-{job.key}-{self._sweep}"
        try:
            future = self._client.submit(_compute, self._sweep, self._shared, arguments, key=key)
            outcome: Outcome = future.result()
        except Exception as error:
            if self._client.status != "running" or isinstance(error, CancelledError):
                raise ConnectionError(f"The scheduler at {self._address} was lost") from None
            return Outcome.of_failure(error)
        return outcome

    def close(self) -> None:
        """Leave the cluster, which cancels this sweep's cells."""
        self._client.close()


class _Opaque:
    """A task that returns `data`, in which Dask would otherwise search for further tasks."""

    def __init__(self, data: object) -> None:
        self.data = data

    def __call__(self) -> object:
        return self.data


def _compute(sweep: str, shared: Any, arguments: dict[str, Argument]) -> Outcome:
    """Runs on a Dask worker."""
    from distributed import Reschedule, get_worker

    function, sources, modules, variables = shared
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    process = _take(sweep) or Process(variables, modules)
    stopped = False
    with ThreadPoolExecutor(1) as thread:
        asked = thread.submit(process.ask, Request(function, arguments, sources))
        while not wait([asked], timeout=0.2).done:
            # Dask itself would let the cell run to its end.
            if task.state == "cancelled" or worker.status.name in ("closing", "closed"):
                stopped = True
                process.stop()
    if process.alive:
        timer = threading.Timer(IDLE_SECONDS, _retire, [process])
        timer.daemon = True
        with _lock:
            _idle[process] = (sweep, timer)
        timer.start()
    else:
        process.close()
    if stopped:
        raise Reschedule  # If the cell is still wanted, another worker takes it.
    return asked.result()


def _take(sweep: str) -> Process | None:
    with _lock:
        process = next((x for x, (owner, _) in _idle.items() if owner == sweep), None)
        if process is not None:
            _idle.pop(process)[1].cancel()
    return process


def _retire(process: Process) -> None:
    with _lock:
        idle = _idle.pop(process, None)
    if idle is not None:
        process.close()
