"""Real models, converted whole. Only their architecture matters here, so nothing is downloaded."""

import copy
import warnings

import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.testing import assert_close

from normalnorm.nn import NormalNorm, configure, convert, revert

row = pytest.mark.row
SUBCLASSES = "`convert(model, subclasses=True)`"
TORCHS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm)
#: Each with what makes it take a small image. None of this changes its layers.
TIMM = {
    "resnet50": {},
    "efficientnet_b0": {},
    "mobilenetv3_large_100": {},
    "regnety_032": {},
    "densenet121": {},
    "resnetv2_50": {},
    "convnext_tiny": {},
    "vit_tiny_patch16_224": {"img_size": 64},
    "eva02_tiny_patch14_224": {"img_size": 56},
    "maxvit_tiny_tf_224": {"img_size": 64},
}


def count(model, kinds):
    return sum(isinstance(module, kinds) for module in model.modules())


def check_whole_life(plain, line, run):
    """Convert every layer, match the old model when switched off, differ when on, and go back."""

    def step(model):
        torch.manual_seed(1)
        output = run(model.train())
        output.sin().sum().backward()
        return output, [p.grad for p in model.parameters()]

    with warnings.catch_warnings(action="error"):
        model = configure(line(model=copy.deepcopy(plain.double())), alpha=0, noise_factor=0)
    counts = {"present": count(plain, TORCHS), "converted": count(model, NormalNorm)}
    assert counts["converted"] == counts["present"] > count(model, TORCHS) == 0
    gained = model.state_dict().keys() ^ plain.state_dict().keys()
    assert all(key.endswith(".running_lambda") for key in gained)
    assert_close(step(model), step(plain), atol=1e-7, rtol=1e-6)
    with torch.no_grad():
        expected = run(plain.eval())
        assert_close(run(model.eval()), expected)
        changed = configure(copy.deepcopy(model).float(), alpha=1)
        run(changed.train())
        assert not torch.allclose(run(changed.eval()).double(), expected, rtol=1e-3, atol=0)
        assert repr(revert(model)) == repr(plain)
        assert torch.allclose(run(model), expected)
    return counts


def on_images(img_size=64):
    images = torch.randn(2, 3, img_size, img_size)
    return lambda model: model(images.to(next(model.parameters()).dtype))


@row("timm's models", "needs this line", SUBCLASSES)
@pytest.mark.parametrize("name", TIMM)
def test_timm(name, line, report):
    plain = timm.create_model(name, **TIMM[name])
    with warnings.catch_warnings(action="ignore"):
        by_default = count(convert(copy.deepcopy(plain)), NormalNorm)
    counts = check_whole_life(plain, line, on_images(**TIMM[name]))
    report("timm", model=name, by_default=by_default, **counts)


@row("torchvision's models", "needs this line", SUBCLASSES)
@pytest.mark.parametrize("name", ["resnet18", "convnext_tiny"])
def test_torchvision(name, line):
    check_whole_life(torchvision.models.get_model(name), line, on_images())


@row("Hugging Face's models", "needs this line", SUBCLASSES)
@pytest.mark.parametrize("name", ["gpt2", "bert", "nemotron", "convnext"])
def test_transformers(name, line):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 9}
    input = torch.randint(9, (2, 7))
    if name == "convnext":  # Its layer is channels-first.
        sizes, input = {"hidden_sizes": [8] * 4, "depths": [1] * 4}, torch.randn(2, 3, 32, 32)
    elif name == "nemotron":  # Its layer adds 1 to the weight.
        sizes |= {"num_key_value_heads": 2, "intermediate_size": 16}
    plain = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **sizes))

    def run(model):
        return model(input.to(model.dtype) if name == "convnext" else input).last_hidden_state

    check_whole_life(plain, line, run)


@row("Models with RMSNorm, such as Llama and T5", "does not work", "`convert` names these layers")
@pytest.mark.parametrize(("name", "layer"), [("llama", "LlamaRMSNorm"), ("t5", "T5LayerNorm")])
def test_rms_norm_is_named(name, layer):
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name))
    with pytest.warns(UserWarning, match=f"(?s)replaced no layer.*{layer}.*no counterpart"):
        convert(model, subclasses=True)
