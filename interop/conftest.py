"""The book's table of libraries, checked against the real ones. Run it with ``make interop``.

A test's ``row`` mark is its row of that table. The tests run the very lines that the book shows:
a row's own, or a block of the chapter. ``--record`` writes the rows and the figures for the book.
"""

import json
import re
from pathlib import Path

import pytest
import torch
from recording import describe_run, save

import normalnorm.nn
from normalnorm.recorded import RECORDED

CHAPTER = Path(__file__).parents[1] / "book" / "your-model.ipynb"
LIBRARIES = "timm", "torchvision", "transformers", "lightning", "onnxruntime", "safetensors"
ROWS, FIGURES = [], {}


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="write interop.json, if all tests pass")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for mark in (mark for item in items for mark in item.iter_markers("row")):
        row = dict(zip(("tool", "verdict", "line"), (*mark.args, None), strict=False))
        if row not in ROWS:
            ROWS.append(row)


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    for title, rows in FIGURES.items():
        terminalreporter.section(title)
        for row in rows:
            terminalreporter.line(", ".join(f"{key} {value}" for key, value in row.items()))
    whole = not (config.option.keyword or config.option.markexpr) and len(FIGURES) == 3
    if config.option.record and exitstatus == 0 and whole:
        record = describe_run("interop", *LIBRARIES) | {"rows": ROWS} | FIGURES
        save(record, RECORDED / "interop.json")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def rows():
    return ROWS


@pytest.fixture
def report():
    """Add a line to one of the tables that the run prints and records."""
    return lambda title, **row: FIGURES.setdefault(title, []).append(row)


@pytest.fixture
def line(request):
    """Run this test's line of the table on the given variables, and return its value."""
    code = request.node.get_closest_marker("row").args[2].strip("`")
    return lambda **names: eval(code, vars(normalnorm.nn) | {"torch": torch} | names)


@pytest.fixture
def block():
    """Run the chapter's one block of Python that holds some words, and return its variables."""
    cells = json.loads(CHAPTER.read_text(encoding="utf-8"))["cells"]
    text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")

    def run(words, **names):
        (code,) = (code for code in re.findall("(?s)```python\n(.*?)```", text) if words in code)
        exec(code, names)
        return names

    return run


@pytest.fixture
def warmed():
    """Move a model's running statistics and exponents, and put it in evaluation."""

    @torch.no_grad()
    def warm(model, *batches):
        for batch in batches:
            model.train()(batch)
        return model.eval()

    return warm
