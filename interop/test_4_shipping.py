"""Tracing, exporting and folding, and last the record that the book reads."""

import copy
import json

import onnxruntime
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.testing import assert_close
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names

from normalnorm.nn import configure, convert, revert
from normalnorm.recorded import RECORDED

row = pytest.mark.row
ONNX = row("`torch.onnx.export` and ONNX Runtime", "works")


def skewed(count=4):
    return (0.7 * torch.randn(count, 3, 32, 32)).exp()


@row("`torch.fx` and torchvision's feature extractor", "works")
def test_feature_extractor(warmed):
    plain, u, seen = torchvision.models.resnet18(), skewed(), []
    model = warmed(convert(copy.deepcopy(plain)), u)
    assert get_graph_node_names(model) == get_graph_node_names(plain)
    extractor = create_feature_extractor(model, {"layer2.0.bn1": "inner", "fc": "logits"})
    model.layer2[0].bn1.register_forward_hook(lambda *call: seen.append(call[2].relu()))
    assert torch.equal(model(u), extractor(u)["logits"])
    assert torch.equal(extractor(u)["inner"], seen[0])  # The ReLU that follows is in place.
    assert not torch.equal(extractor.train()(u)["logits"], extractor(u)["logits"])


@row("`torch.fx` and torchvision's feature extractor", "works")
@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext"])
def test_timms_feature_extractor(name, warmed):
    model, u = convert(timm.create_model(name), subclasses=True), skewed()
    last = timm.models.get_graph_node_names(warmed(model, u))[1][-1]
    assert torch.equal(timm.models.create_feature_extractor(model, [last])(u)[last], model(u))


def exported(model, path):
    """The types of the graph's nodes, and a function that runs it with any batch size."""
    free = ({0: torch.export.Dim("batch")},)
    program = torch.onnx.export(model, (skewed(),), path, dynamic_shapes=free, verbose=False)
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    nodes = [node.op_type for node in program.model.graph]
    return nodes, lambda u: torch.from_numpy(session.run(None, {name: u.numpy()})[0])


def three_layers():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3), timm.layers.BatchNormAct2d(8)),
        *(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
    )


@ONNX
@pytest.mark.parametrize("stretch_limit", [None, 1])
def test_onnx_runtime_gives_the_same_outputs(warmed, tmp_path, stretch_limit):
    others = nn.GroupNorm(2, 8), nn.InstanceNorm2d(8), timm.layers.LayerNorm2d(8)
    model = convert(three_layers().extend(others), subclasses=True, stretch_limit=stretch_limit)
    _, run = exported(warmed(model, *skewed(12).split(4)), tmp_path / "model.onnx")
    u = skewed(5)
    assert_close(run(u), model(u), atol=1e-3, rtol=1e-3)


@ONNX
def test_a_reverted_model_exports_as_a_plain_one(warmed, report, tmp_path):
    model, u = warmed(convert(three_layers(), alpha=0, subclasses=True), skewed()), skewed()
    expected, plain, nodes = model(u), three_layers().eval(), {}
    plain.load_state_dict(model.state_dict(), strict=False)
    models = {"plain": plain, "noise alone": copy.deepcopy(model), "reverted": revert(model)}
    for name, each in models.items():
        nodes[name], run = exported(each, tmp_path / f"{name}.onnx")
        assert_close(run(u), expected, atol=1e-5, rtol=1e-4)
        report("onnx", model=name, nodes=len(nodes[name]))
    assert nodes["reverted"] == nodes["plain"]


@row("`fuse_conv_bn_eval`", "does not work", "It drops the transform in silence. `revert` first")
def test_folding_drops_the_transform(warmed):
    u = skewed()
    model = warmed(convert(three_layers()[:2], alpha=0), u)
    assert_close(fuse_conv_bn_eval(*revert(copy.deepcopy(model)))(u), model(u))
    warmed(configure(model, alpha=1), u)
    assert not torch.allclose(fuse_conv_bn_eval(*model)(u), model(u), atol=0.01)
    with pytest.raises(ValueError, match="running_lambda is not 1"):
        revert(model)


@row("`torch.jit.script`", "does not work", "It raises an error. Use `torch.export`")
def test_torchscript_refuses():
    model, u = convert(three_layers(), subclasses=True).eval(), skewed()
    with pytest.raises((RuntimeError, torch.jit.frontend.FrontendError)):
        torch.jit.script(model[:2])
    assert_close(torch.export.export(model, (u,)).module()(u), model(u))


def test_the_books_table_has_these_rows(rows, pytestconfig):
    if pytestconfig.option.record:
        pytest.skip("it is being written")
    assert json.loads((RECORDED / "interop.json").read_text())["rows"] == rows
