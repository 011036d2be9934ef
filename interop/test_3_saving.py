"""A converted model, saved and loaded. This downloads microsoft/resnet-50, about 100 MB."""

import numpy as np
import pytest
import timm
import torch
import transformers
from sklearn.datasets import load_sample_images

from normalnorm.nn import configure, convert, load_conversion, save_conversion

row = pytest.mark.row
PRETRAINED = row("`save_pretrained` and `from_pretrained`", "needs these lines", "See *Save*")


def patches():
    """Forty-eight squares from scikit-learn's two photographs, scaled much as ImageNet's are."""
    photos = torch.tensor(np.stack(load_sample_images().images)).movedim(-1, 1)
    squares = photos.unfold(2, 96, 96).unfold(3, 96, 96).movedim(1, 3).flatten(0, 2)
    return (squares[torch.randperm(len(squares))] / 255 - 0.45) / 0.225


@PRETRAINED
@torch.no_grad()
def test_resnet_50_comes_back_identical(block, warmed, report, tmp_path):
    load = transformers.AutoModelForImageClassification.from_pretrained
    model, u = convert(load("microsoft/resnet-50"), 0.1, alpha=0.8), patches()
    expected = warmed(model, *u.split(8))(u).logits
    back = block("save_pretrained", model=model, folder=tmp_path)["model"]
    found = {"from_pretrained alone": load(tmp_path)(u).logits, "load_conversion": back(u).logits}
    for route, logits in found.items():
        same = (logits.argmax(1) == expected.argmax(1)).sum().item()
        change = (logits - expected).abs().max().item()
        report("round trip", route=route, images=len(u), same_class=same, largest_change=change)
    assert torch.equal(found["load_conversion"], expected)
    assert not torch.allclose(found["from_pretrained alone"], expected, atol=0.1)
    assert repr(back) == repr(model)


@PRETRAINED
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tied_and_sharded_weights_with_no_running_statistics(tmp_path, dtype):
    config = transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2, vocab_size=9)
    model = convert(transformers.GPT2LMHeadModel(config).to(dtype).eval(), alpha=0.5)
    configure(model.transformer.ln_f, alpha=1, stretch_limit=1)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    save_conversion(model, tmp_path / "normalnorm.json")
    back, tokens = type(model).from_pretrained(tmp_path), torch.randint(9, (2, 7))
    assert not torch.equal(back(tokens).logits, model(tokens).logits)
    load_conversion(back, tmp_path / "normalnorm.json")
    assert torch.equal(back(tokens).logits, model(tokens).logits)


@row("safetensors", "needs these lines", "See *Save*")
def test_safetensors(block, warmed, tmp_path):
    def make_model():
        return timm.create_model("test_efficientnet")

    u = torch.randn(4, 3, 32, 32)
    model = warmed(convert(make_model(), alpha=0.5, subclasses=True), u)
    back = block("safetensors", model=model, make_model=make_model, folder=tmp_path)["model"]
    assert back is not model
    assert torch.equal(back.eval()(u), model(u))
    assert repr(back) == repr(model)
