"""The progress bar is seen while a cell runs, and by nothing that stores or compares outputs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
from jupyter_client.manager import run_kernel

from normalnorm._progress import progress_bar

store_outputs = runpy.run_path(Path(__file__).parents[2] / "tools/store_outputs.py")[
    "store_outputs"
]

CELL = """\
import time
from normalnorm._progress import progress_bar
print("before")
for _ in progress_bar(range(2), desc="Outer"):
    for _ in progress_bar(range(2), desc="Inner"):
        time.sleep(0.3)
list(progress_bar(range(2), delay=60))
print("after")"""


def test_a_running_cell_shows_the_time_left_and_then_erases_it():
    messages = []
    with run_kernel() as kernel:
        kernel.execute_interactive(CELL, output_hook=messages.append, timeout=120)
    lines = {}
    for message in messages:
        if message["msg_type"] == "update_display_data":
            content = message["content"]
            lines.setdefault(content["transient"]["display_id"], []).append(content["data"])
    outer, *inner = lines.values()
    assert re.search(r"Outer: +50%.* 1/2 \[\d\d:\d\d<\d\d:\d\d", outer[1]["text/plain"])
    assert [bar[-1] for bar in (outer, *inner)] == [{"text/plain": ""}] * 3


def test_nothing_is_stored_and_nbval_agrees(tmp_path):
    path = tmp_path / "bar.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)]), path)
    store_outputs(path)
    [output] = nbformat.read(path, as_version=4).cells[0].outputs
    assert output.text == "before\nafter\n"
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", path.name]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_a_terminal_gets_the_bar_and_a_log_file_does_not(capsys, monkeypatch):
    assert list(progress_bar("ab")) == ["a", "b"]
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(progress_bar("ab"))
    assert "0/2" in capsys.readouterr().err
