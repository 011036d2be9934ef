"""A reader changes a number in the portable edition, and gets the result and a true caption."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from scipy import stats

from normalnorm.viz import display, number

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "book/_ext"))

from cell_edits import FOLDED  # noqa: E402
from portable import Edition  # noqa: E402

LOGNORMAL = 'quantile_batch("lognormal 0.4")  # or'
SIX = "[0, 1, 1, 2, 4, 15]  # or"


@pytest.fixture(scope="module")
def edition():
    return Edition(ROOT).files()


@pytest.fixture
def run(edition, tmp_path, monkeypatch, capsys):
    """Edit a chapter's visible cells, run its cells as a script, and return what they print."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(display, "_DPI", 20)

    def run_edited(chapter, edits):
        notebook = nbformat.reads(edition[f"{chapter}.ipynb"], as_version=4)
        cells = [cell for cell in notebook.cells[1:] if cell.cell_type == "code"]
        for old, new in edits.items():
            cell = next(c for c in cells if old in c.source and not c.metadata.get("tags"))
            cell.source = cell.source.replace(old, new)
        names = {}
        for cell in cells:
            exec(cell.source, names)
        return capsys.readouterr().out

    dtype = torch.get_default_dtype()
    yield run_edited
    torch.set_default_dtype(dtype)


def test_lemma_b1_with_a_negative_correlation_and_no_cross(run):
    text = run("uncorrelated-and-independent", {"rho=0.8": "rho=-0.8", "d=0.9": "d=0"})
    assert re.search(r"correlation goes from −0\.\d\d to −0\.\d\d", text)
    assert "the diagonal has $R^2 = 0.999" in text and "fails" not in text


def test_the_newton_step_on_a_batch_where_it_converges(run):
    text = run("newton-step", {"[0] * 30 + [-1, 4]": "[3, 7, 8, 12, 40]"})
    best = number(stats.yeojohnson_normmax(stats.zscore([3, 7, 8, 12, 40])), 2)
    assert f"lands at {best} without the safeguard, and at {best} with it" in text
    assert "zeros" not in text and "wider" not in text


def test_the_power_transform_on_other_shapes(run):
    edits = {LOGNORMAL: 'quantile_batch("negative gamma 3")  #', '"student-t 5"': '"gamma 2"'}
    text = run("power-transform", edits)
    assert "At $\\lambda = 1.64$ the mean" in text
    assert re.search(r"\| gamma 2 +\| +0\.89\d", text) and "Student" not in text


def test_the_power_transform_on_a_column_of_integers_with_a_gap(run):
    text = run("power-transform", {LOGNORMAL: "[3, 7, None, 8, 12, 40]  #"})
    x, best = stats.yeojohnson(stats.zscore([3, 7, 8, 12, 40]))
    assert f"{best:.2f}$ the mean is {number(np.mean(x), 2)}" in text


def test_digits_with_fewer_seeds_and_one_epoch(run):
    text = run("digits", {"seeds=range(5)": "seeds=range(3)", "epochs=10": "epochs=1"})
    assert "Four arms, 3 seeds" in text and "loses" not in text


def test_algorithm_1_on_integers_with_one_seed_and_two_blocks(run):
    edits = {
        SIX: "[3, 7, 8, 12, 40]  #",
        "token = torch.tensor([0, 1, 1, 2, 4, 15])": "token = torch.tensor([3, 7, 40])",
        "torch.randn(120, 128, 1)": "torch.randn(10, 4, 1)",
        "[32] * 7": "[32]",
        "arange(3200).split(32)": "arange(320).split(32)",
        "seed in range(5)": "seed in range(1)",
    }
    text = run("algorithm", edits)
    assert number(stats.yeojohnson_normmax([3.0, 7, 8, 12, 40]), 5) in text
    assert "Batches of 4 give" in text
    assert "second-worst" not in text and "compound" not in text


def test_algorithm_1_on_a_column_with_a_gap(run):
    with pytest.raises(ValueError, match="has a gap"):
        run("algorithm", {SIX: "[3, 7, None, 8]  #"})


def test_your_model_with_group_norm_and_a_named_transform(run):
    edits = {"nn.BatchNorm2d(8)": "nn.GroupNorm(2, 8)", "torch.tanh": '"log"', "=50": "=3"}
    text = run("your-model", edits)
    assert float(re.search(r"largest change in a logit: (\S+)", text)[1]) > 0
    assert "log dropout" in text


def test_real_networks_with_another_network_and_an_unknown_layer(run):
    text = run("real-networks", {'"T5-small"': '"BERT"', "h.6.ln_1": "h.60.ln_1"})
    assert "The recorded report for BERT" in text
    assert "GPT-2 has only ['h.0.ln_1'" in text


def test_the_gradient_by_hand_with_half_a_step_and_a_floored_curvature(run):
    edits = {"200, 1.0, 1e-5, 0.4": "50, 0.5, 10.0, 0.4", "1e4 +": "10 +"}
    text = run("making-it-fast", edits)
    assert "the kernel agrees" in text
    assert "error from the mean of u²: under 0.1%" in text


def test_two_exponents_where_every_batch_has_a_minimizer(run):
    text = run("two-exponents", {"0.1, 0.001, 0": "1, 0.5"})
    assert "gap 0.5: both exponents are" in text and "no minimizer" not in text


def test_solutions_need_no_name_from_a_folded_cell(tmp_path):
    for path in (ROOT / "book").glob("*.ipynb"):
        cells = [c for c in nbformat.read(path, as_version=4).cells if c.cell_type == "code"]
        visible = [c.source for c in cells if not FOLDED & set(c.metadata.get("tags", []))]
        (tmp_path / f"{path.stem}.py").write_text("\n".join(visible), encoding="utf-8")
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", "."]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout


def test_related_ideas_with_two_batches(run):
    text = run("related-ideas", {'"lognormal 0.8", "student-t 5",': '"negative gamma 3",'})
    assert "| negative gamma 3 " in text and "| bimodal " in text and "student" not in text


def test_the_information_game_with_a_weak_signal(run):
    edits = {"snr = 1\n": "snr = 0.05\n", "snr = 2\n": "snr = 0.5\n", "xi = 0.4": "xi = 2"}
    text = run("information-game", edits | {"(0.1, 1000, 21)": "(0.001, 100_000, 3)"})
    assert f"at snr = 0.05. The boxed one, $C = {np.log(1.05) / 2:.4f}$" in text
    assert "Signal, at snr = 0.5" in text and "$\\xi = 2$, where snr = 0.4" in text


def test_measuring_information_with_other_pairs_and_a_shape_with_no_density(run):
    edits = {
        '{"normal": normal, "cross": cross, "after a ReLU": relu}': '{"mine": normal}',
        '"uniform", "Laplace", "exponential", "bimodal"': '"binary"',
        ', "ksg": "KSG"': "",
        "(1, 2, 4, 7, 10)": "(1, 2)",
    }
    text = run("measuring-information", edits)
    assert re.search(r"\| binary +\| +−∞ \|.*\| −∞ +\|", text) and "nan" not in text
    assert re.search(r"error on any pair is 0\.0\d\d \(Gaussian\), 0\.0\d\d \(Binned\)\.", text)


@pytest.mark.parametrize("old", ['"banana"', '"ring"'])
def test_an_unknown_density_lists_the_known_ones(run, old):
    edits = {old: '"moons"', "10_000, rng": "100, rng"}
    with pytest.raises(KeyError, match=r"no 'moons'\. Choose from 'banana', 'ring'"):
        run("iterative-gaussianization", edits)


def test_no_angles_ask_for_one(run):
    edits = {"[0.8, 0.4, 1.1, 0.6, 1.3, 0.3, 0.9, 0.5]": "[]"}
    with pytest.raises(ValueError, match="at least one angle"):
        run("iterative-gaussianization", edits)


def test_a_prior_that_allows_negative_matter(run):
    text = run("parametric-gaussianization", {"[0.0, -2.5]": "[-0.5, -2.5]"})
    by_grid, by_flow = (
        float(re.search(rf"\| {method} +\| +(\S+)", text)[1])
        for method in ("quadrature", "flow, new draws")
    )
    assert by_flow == pytest.approx(by_grid, abs=0.05)
