"""The tutorial notebook runs in a real kernel, and what its text claims is true."""

import sys
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parent.parent / "docs/tutorial/notebook.ipynb"
CLAIMS = """
import numpy as np
assert abs(fit.weights[0] - 0.5) < 0.03 and np.isinf(fit.standard_errors[1:]).all()
assert np.allclose(blind.weights[1:], -fit.multipliers, rtol=0.15)
assert (truth.expected_costs > 5 * blind.solve(lifted).expected_costs).all()
assert [*verdict.table["status"]] == ["identified", "hidden by a budget", "hidden by a budget"]
assert (abs(shared.weights - [0.5, 0, 0]) < 3 * shared.standard_errors).all()
assert (shared.standard_errors < 1).all()
"""


def test_it_is_stored_without_outputs():
    notebook = nbformat.read(NOTEBOOK, 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_it_runs_and_shows_its_results(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS))
    # With no folders of kernels, the kernel is this interpreter. Windows has no IPC sockets.
    address = {"transport": "ipc", "ip": "kernel"}
    address = {"transport": "tcp", "ip": "127.0.0.1"} if sys.platform == "win32" else address
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **address)
    monkeypatch.chdir(tmp_path)  # The sockets' paths are relative, since they must be short.
    NotebookClient(notebook, manager, timeout=300).execute(cleanup_kc=True)

    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in cells:
        pictures = [x for x in cell.outputs if "image/png" in x.get("data", ())]
        assert len(pictures) == cell.source.count(".plot()"), cell.source
        assert not any("Warning" in x.get("text", "") for x in cell.outputs), cell.outputs
    *bar, summary = next(cell for cell in cells if "ProgressBar" in cell.source).outputs
    drawn = "".join(x.text for x in bar)
    assert (drawn[0], drawn[-1], drawn.count("\n"), "residual" in drawn) == ("\r", "\n", 1, True)
    assert "<th>upper hazard</th>" in summary.data["text/html"]
