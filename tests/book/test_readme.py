"""The README's example runs, its links lead somewhere, and its figures are the records'."""

import re
from pathlib import Path

import numpy as np
import pytest

from normalnorm.experiments import STUDIES, Results, fine_tuning
from normalnorm.experiments.networks import NETWORKS, recorded_diagnosis
from normalnorm.nn import BatchNormalNorm1d
from normalnorm.recorded import RECORDED
from normalnorm.recorded.timings import ratio, rows
from normalnorm.viz import number

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PROSE = " ".join(README.replace("95% interval ", "").split())


def test_the_example_diagnoses_chooses_and_converts(capsys):
    [example] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    names = {}
    exec(example, names)
    assert isinstance(names["model"][1], BatchNormalNorm1d)
    printed = capsys.readouterr().out
    assert "verdict" in printed and "Use convert(model, " in printed and "failed" not in printed
    # Windows writes a redirected stream in this encoding.
    assert printed.encode("cp1252", "replace").decode("cp1252") == printed


def test_local_links_lead_to_files():
    links = re.findall(r"\]\((?!https:)([^)#]+)", README)
    assert links
    assert [link for link in links if not (ROOT / link).is_file()] == []


@pytest.mark.parametrize(
    ("study", "arm", "baseline"),
    [
        ("deep", "resnet18-both", "resnet18-plain"),
        ("deep", "resnet18-noise-alone", "resnet18-plain"),
        ("deep", "resnet18-transform-alone", "resnet18-plain"),
        ("rough-start", "rough-both", "rough-plain"),
        ("rough-start", "rough-noise-alone", "rough-plain"),
        ("rough-start", "rough-transform-alone", "rough-plain"),
        ("augmented-long", "augmented-long-both", "augmented-long-plain"),
        ("augmented-long", "augmented-long-both", "augmented-long-noise-alone"),
        ("full-data", "full-both", "full-batchnorm"),
        ("fine-tuned", "both", "plain"),
    ],
)
def test_the_gains_are_the_recorded_ones(study, arm, baseline):
    if study in STUDIES:
        found = Results(STUDIES[study], RECORDED / "studies").comparisons()
    else:
        found = fine_tuning.results(RECORDED / study).comparisons()
    mean, low, high = (number(value, 1) for value in found[arm, baseline].estimate)
    assert f"{mean} ({low} to {high})" in PROSE.replace(" points", "")


def test_the_drift_is_the_recorded_one():
    r2 = Results(STUDIES["rough-start"], RECORDED / "studies").r2_by_step("rough-plain")
    assert f"is {r2[80].mean():.2f} after one epoch and {r2[4800].mean():.2f} at the end" in PROSE


def test_the_costs_are_the_recorded_ones():
    steps = [row["ratios"]["fused"][1] for row in rows("steps", step="training")]
    kinds = ["batch", "group", "layer", "instance", "table"]
    cases = [*kinds, "batch, channels last", "group, channels last"]
    layers = [ratio("layers", case=case, threads=1) for case in cases]
    assert len(steps) == 5
    assert f"takes {min(steps):.2f} to {max(steps):.2f} times" in PROSE
    assert f"layer {min(layers):.1f} to {max(layers):.1f} times" in PROSE
    runs = Results(STUDIES["deep"], RECORDED / "studies").cost("resnet18-both", "resnet18-plain")
    assert f"took {runs:.2f} times" in PROSE


def test_the_pretrained_networks_figures_are_the_recorded_ones():
    reports = {network: recorded_diagnosis(network) for network in NETWORKS}
    r2 = {n: np.mean([row.r2 for row in each.layers.values()]) for n, each in reports.items()}
    assert f"ResNet-50 has {r2.pop('ResNet-50'):.2f}" in PROSE
    assert f"is {min(r2.values()):.2f} to {max(r2.values()):.2f}," in PROSE
    for key in "r2_psi", "r2_extended":
        shares = [each.closed(key) for each in reports.values()]
        assert f"{min(shares):.0%} to {max(shares):.0%}" in PROSE
