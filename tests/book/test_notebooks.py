"""What nbval cannot see for itself: that it is given every notebook, whole, and that it bites."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import yaml

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path
    for path in (ROOT / "book").rglob("*")
    if path.suffix in (".ipynb", ".md") and ".ipynb_checkpoints" not in path.parts
)
each_notebook = pytest.mark.parametrize(
    "path", [path for path in PAGES if path.suffix == ".ipynb"], ids=lambda path: path.stem
)


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def test_the_contents_list_every_page_once():
    contents = yaml.safe_load((ROOT / "_toc.yml").read_bytes())
    chapters = [chapter for part in contents["parts"] for chapter in part["chapters"]]
    sections = [section for chapter in chapters for section in chapter.get("sections", [])]
    listed = [contents["root"], *(entry["file"] for entry in chapters + sections)]
    assert sorted(listed) == sorted(p.relative_to(ROOT).with_suffix("").as_posix() for p in PAGES)


@each_notebook
def test_every_cell_was_run_in_order(path):
    # nbval passes a cell that was never run without comparing anything.
    counts = [cell.execution_count for cell in code_cells(path)]
    assert counts
    assert counts == list(range(1, len(counts) + 1))


@each_notebook
def test_no_cell_is_excused_from_comparison(path):
    for cell in code_cells(path):
        marks = f"{cell.source} {cell.metadata.get('tags')}"
        assert not re.search(r"nbval[-_]|pytest_validate|raises-exception", marks, re.IGNORECASE)


@each_notebook
def test_no_error_warning_or_dead_widget_is_stored(path):
    for cell in code_cells(path):
        for output in cell.outputs:
            assert output.output_type != "error"
            assert output.get("name") != "stderr"
            assert "application/vnd.jupyter.widget-view+json" not in output.get("data", {})


@each_notebook
def test_figures_have_alt_text_and_a_caption(path):
    for cell in code_cells(path):
        for position, output in enumerate(cell.outputs):
            if "image/png" in output.get("data", {}):
                assert output.metadata["image/png"]["alt"]
                assert cell.outputs[position + 1].data["text/markdown"]


def nbval(notebook, folder):
    nbformat.write(notebook, folder / "copy.ipynb")
    command = [sys.executable, "-m", "pytest", "-x", "--nbval", "--nbval-current-env", "copy.ipynb"]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


@pytest.fixture
def chapter():
    return nbformat.read(ROOT / "book/power-transform.ipynb", as_version=4)


def test_one_wrong_stored_digit_fails_nbval(chapter, tmp_path):
    data = next(
        output.data
        for cell in chapter.cells
        for output in cell.get("outputs", [])
        if re.search(r"\d\.\d\d", output.get("data", {}).get("text/markdown", ""))
    )
    data["text/markdown"] = re.sub(
        r"(?<=\d\.\d)\d", lambda digit: str(9 - int(digit[0])), data["text/markdown"], count=1
    )
    result = nbval(chapter, tmp_path)
    assert result.returncode == 1
    assert "mismatch 'text/markdown'" in result.stdout


def test_a_transform_that_is_one_percent_off_fails_nbval(chapter, tmp_path):
    first = next(cell for cell in chapter.cells if cell.cell_type == "code")
    first.source = (
        "import normalnorm\n"
        "right = normalnorm.psi\n"
        "normalnorm.psi = lambda h, lam: 1.01 * right(h, lam)\n"
    ) + first.source
    result = nbval(chapter, tmp_path)
    assert result.returncode == 1
    assert re.search("mismatch|AssertionError", result.stdout)
