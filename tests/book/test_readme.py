"""The README's example runs, its links lead somewhere, and its figures are the records'."""

import json
import re
from pathlib import Path

import pytest
from scipy.stats import gmean

from normalnorm.experiments import STUDIES, Results
from normalnorm.nn import BatchNormalNorm2d
from normalnorm.recorded import RECORDED
from normalnorm.viz import number

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PROSE = " ".join(README.replace("95% interval ", "").split())


def test_the_example_trains_a_converted_model():
    [example] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    names = {}
    exec(example, names)
    layer = names["model"][1]
    assert isinstance(layer, BatchNormalNorm2d)
    assert layer.weight.grad.isfinite().all()


def test_local_links_lead_to_files():
    links = re.findall(r"\]\((?!https:)([^)#]+)", README)
    assert links
    assert [link for link in links if not (ROOT / link).is_file()] == []


@pytest.mark.parametrize(
    ("study", "arm", "baseline"),
    [
        ("parts", "both", "batchnorm"),
        ("parts", "noise-alone", "batchnorm"),
        ("parts", "transform-alone", "batchnorm"),
        ("full-data", "full-both", "full-batchnorm"),
    ],
)
def test_the_gains_are_the_recorded_ones(study, arm, baseline):
    found = Results(STUDIES[study], RECORDED / "studies").comparisons()
    mean, low, high = (number(value, 1) for value in found[arm, baseline].estimate)
    assert f"{mean} ({low} to {high})" in PROSE.replace(" points", "")


def test_the_costs_are_the_recorded_ones():
    record = json.loads((RECORDED / "performance.json").read_bytes())
    rows = [row for row in record["layers"] if (row["layer"], row["threads"]) == ("batch", 2)]
    [step] = [row for row in record["steps"] if row["step"] == "training"]
    assert f"takes {gmean([row['fused'] / row['torch'] for row in rows]):.1f} times" in PROSE
    assert f"step {step['fused'] / step['torch']:.2f} times" in PROSE
