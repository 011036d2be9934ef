"""Files that a release wrote still open. Other formats' samples lie beside their own tests."""

import importlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.testing import assert_close

from normalnorm.experiments import compare
from normalnorm.nn import configure, load_conversion
from normalnorm.training import Trainer
from normalnorm.training.checkpoints import load_checkpoint

SAMPLES = Path(__file__).with_name("samples")


class Model(nn.Sequential):
    def __init__(self):
        super().__init__(nn.BatchNorm1d(2))

    def __repr__(self):
        return "the same in every version of torch"


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"])
def layers(request, monkeypatch):
    """The script that made a release's samples of layers, and those samples."""
    monkeypatch.syspath_prepend(SAMPLES)
    samples = torch.load(SAMPLES / f"layers-{request.param}.pt", weights_only=False)
    return importlib.import_module("make_layers"), samples


def test_pickled_layers_give_their_old_outputs_and_go_on_training(layers):
    for name, sample in layers[1].items():
        model = sample["model"]
        assert_close(model(sample["input"]), sample["output"], msg=name)
        model.train()(sample["input"].requires_grad_()).sum().backward()
        again = pickle.loads(pickle.dumps(model.eval()))
        again.load_state_dict(model.state_dict())
        assert torch.equal(again(sample["input"]), model(sample["input"]))


def test_state_dicts_give_their_old_outputs(layers):
    script, samples = layers
    for name, sample in samples.items():
        if name in script.LAYERS:
            model = script.LAYERS[name]().double()
            model(torch.rand_like(sample["input"]))  # The bound from this batch must not stay.
        else:
            model = Trainer(script.recipe(**script.RECIPES[name])).model
        model.load_state_dict(sample["state"])
        assert_close(model.eval()(sample["input"]), sample["output"], msg=name)


def test_checkpoints_of_variants_resume_to_their_old_numbers(layers, tmp_path):
    script, samples = layers
    for name in samples.keys() & script.RECIPES:
        (tmp_path / "run.pt").write_bytes(samples[name]["checkpoint"])
        fresh, resumed = (Trainer(script.recipe(**script.RECIPES[name])) for _ in range(2))
        load_checkpoint(resumed, tmp_path / "run.pt")
        for trainer in fresh, resumed:
            assert trainer.fit().curves.train_loss == pytest.approx(samples[name]["losses"], 1e-9)


def test_16_bit_layers_pickled_by_version_0_1_load_and_run():
    for layer, u, expected in torch.load(SAMPLES / "layers-0.1.pt", weights_only=False):
        assert (layer.stretch_limit, layer.frozen) == (None, False)
        assert_close(layer(u), expected)
        assert "stretch_limit=3.0" in repr(configure(layer, stretch_limit=3))
        assert layer.train()(u).isfinite().all()
        assert all(buffer.dtype != torch.bfloat16 for buffer in layer.buffers())


def test_a_saved_conversion_of_version_1():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.LayerNorm(2))
    batch, layer = load_conversion(model, SAMPLES / "conversion-1.json").eval()
    assert (batch.noise_factor, batch.alpha, batch.frozen) == (0.1, 0.5, True)
    assert (layer.newton_steps, layer.stretch_limit, layer.backend) == (2, 3, "reference")
    u = torch.linspace(-3, 3, 10).view(5, 2)
    h = (u.numpy() - [1, -2]) / np.sqrt(np.array([4, 0.25]) + batch.eps)
    expected = [stats.yeojohnson(column, lam) for column, lam in zip(h.T, (0.5, 1.25), strict=True)]
    np.testing.assert_allclose(batch(u).detach().T, expected, rtol=1e-5, atol=1e-6)


def test_scores_of_version_1_are_reused(tmp_path):
    def train(model, seed):
        raise AssertionError("a run was made again")

    folder = shutil.copytree(SAMPLES / "scores-1", tmp_path / "scores")
    arms = {"plain": None, "noise alone": {"alpha": 0}}
    with pytest.warns(UserWarning, match="now marked"):
        compare(Model, train, range(2), arms=arms, folder=folder)
    found = compare(Model, train, range(2), arms=arms, folder=folder)
    assert found.scores("plain").tolist() == [1, 2]
    assert found.scores("noise alone").tolist() == [1.5, 3]


def test_results_pickled_by_version_0_2_open_whole():
    stored = pickle.loads((SAMPLES / "results-0.2.0.pickle").read_bytes())
    expected = stats.ttest_rel([61, 71.2, 81.1], [60, 70, 80])
    for comparison in stored["comparison"], stored["scores"].comparisons()["both", "plain"]:
        np.testing.assert_allclose(comparison.estimate[1:], expected.confidence_interval())
        assert comparison.verdict == "higher"
    assert "plain" in repr(stored["scores"])
    assert stored["diagnosis"].layers["0"].verdict == "skewed"
    assert "skewed" in repr(stored["diagnosis"])
    assert stored["diagnosis"].layers["0"].outliers is None
    assert stored["probe"].before.shape == (10, 1)
    assert stored["study"].arms[0].seeds == range(2)
    assert not stored["outcome"].diverged
