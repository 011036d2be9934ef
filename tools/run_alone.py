"""Run portable notebooks as a reader would: each alone in an empty folder, solutions pasted in.

A notebook passes if no cell fails. What the cells print is not compared: nbval does that, in the
pinned environment.
"""

import argparse
import re
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import nbformat
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

CODE = re.compile(r"^```python\n(.*?)\n```$", re.DOTALL | re.MULTILINE)


def run_alone(path: Path, python: str = sys.executable) -> nbformat.NotebookNode:
    """Run one notebook with the given interpreter, and return it with its new outputs."""
    notebook = nbformat.read(path, as_version=4)
    for cell, solution in pairwise(notebook.cells):
        if "exercise" in cell.metadata.get("tags", []):
            cell.source = "\n".join(CODE.findall(solution.source))
    kernel = AsyncKernelManager()
    assert kernel.kernel_spec
    launch = ["-Xfrozen_modules=off", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel.kernel_spec.argv = [python, *launch]
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, kernel).execute(cwd=folder, cleanup_kc=True)
    # A cell whose result cannot be displayed shows a traceback, yet the kernel reports success.
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.output_type == "error":
                raise CellExecutionError.from_cell_and_msg(cell, output)
    return notebook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--python", type=Path, default=sys.executable, help="the kernel's Python")
    arguments = parser.parse_args()
    failed = []
    for path in arguments.notebooks:
        try:
            run_alone(path, str(arguments.python.absolute()))
            print(f"{path.name} ran", flush=True)
        except (CellExecutionError, DeadKernelError) as error:
            print(f"{path.name} FAILED\n{error}", flush=True)
            failed.append(path.name)
    if failed:
        sys.exit(f"These did not run: {', '.join(failed)}")


if __name__ == "__main__":
    main()
