"""Training tools. Where one passes our layers by, a test shows that, and then the book's remedy."""

import copy

import lightning
import pytest
import timm
import timm.optim
import timm.utils
import torch
import transformers
from lightning.pytorch.callbacks import BaseFinetuning, StochasticWeightAveraging
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

from normalnorm.nn import BatchNormalNorm2d, SyncBatchNormalNorm, configure, convert

row = pytest.mark.row
UPDATE = "`update_bn(loader, model)`"


def pair(**options):
    """A small timm model with BatchNormAct2d layers, plain and converted, in float64."""
    plain = timm.create_model("test_efficientnet", num_classes=3).double()
    options = {"alpha": 0, "noise_factor": 0} | options
    return plain, convert(copy.deepcopy(plain), subclasses=True, **options)


def images(count=4):
    return torch.randn(count, 3, 32, 32, dtype=torch.float64)


def common_state(plain, model):
    state = model.state_dict()
    return plain.state_dict(), {key: state[key] for key in plain.state_dict() if key in state}


def trainable(model):
    return [name for name, parameter in model.named_parameters() if parameter.requires_grad]


@row("Hugging Face `Trainer`: weight decay", "needs these lines", "See *Train*")
def test_trainer(block, tmp_path):
    config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, vocab_size=9)
    plain = transformers.GPT2LMHeadModel(config)
    model = convert(copy.deepcopy(plain), 0, alpha=0)
    options = {"max_steps": 3, "weight_decay": 0.5, "learning_rate": 0.01, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, **options)
    data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(9, (24, 5))]
    theirs = transformers.Trainer(plain, arguments, train_dataset=data)
    spared = "transformer.ln_f.weight"
    assert spared not in theirs.get_decay_parameter_names(plain)
    assert spared in theirs.get_decay_parameter_names(model)
    ours = block("get_decay_parameter_names")["NormalNormTrainer"](
        model, arguments, train_dataset=data
    )
    assert ours.get_decay_parameter_names(model) == theirs.get_decay_parameter_names(plain)
    for trainer in (theirs, ours):
        transformers.set_seed(0)
        trainer.train()
    assert_close(model.get_parameter(spared), plain.get_parameter(spared), atol=1e-4, rtol=0)


@row("timm's weight decay and `ModelEmaV3`", "works")
def test_timm_optimizer_and_average():
    plain, model = pair(alpha=1)
    optimizers = [
        timm.optim.create_optimizer_v2(m, "adamw", weight_decay=1) for m in (plain, model)
    ]
    sizes = [[(g["weight_decay"], len(g["params"])) for g in o.param_groups] for o in optimizers]
    assert sizes[0] == sizes[1]
    average = timm.utils.ModelEmaV3(model, decay=0.5)
    model(images())
    average.update(model)
    assert_close(average.module.bn1.running_lambda, (1 + model.bn1.running_lambda) / 2)
    assert (model.bn1.running_lambda != 1).all()


@row("`timm.utils.freeze`", "needs this line too", "`configure(part, frozen=True)`")
def test_timm_freeze(line):
    (plain, model), u = pair(), images()
    for each in (plain, model):
        timm.utils.freeze(each, "blocks")
    assert not torch.allclose(copy.deepcopy(model).train()(u), copy.deepcopy(plain).train()(u))
    line(part=model.blocks)
    assert_close(model.train()(u), plain.train()(u))
    assert_close(*common_state(plain, model))
    assert trainable(model) == trainable(plain)
    for each in (plain, model):
        timm.utils.unfreeze(each, "blocks")
    configure(model.blocks, frozen=False)
    assert_close(model(u), plain(u), atol=1e-4, rtol=1e-4)  # timm's new layers are float32.


@row("`freeze` of Lightning's `BaseFinetuning`", "needs these lines too", "See *Train*")
@pytest.mark.parametrize("train_bn", [True, False])
def test_lightning_freeze(block, train_bn):
    (plain, model), u = pair(), images()
    for each in (plain, model):
        BaseFinetuning.freeze(each.blocks, train_bn)
    missed = copy.deepcopy(model)
    block("train_bn", part=model.blocks, train_bn=train_bn)
    for each in (plain, model, missed):
        each(u)
    assert trainable(model) == trainable(plain)
    assert_close(*common_state(plain, model))
    same_state = all(map(torch.allclose, *(s.values() for s in common_state(plain, missed))))
    assert not (same_state and trainable(missed) == trainable(plain))


class Classifier(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images):
        return self.network(images)

    def training_step(self, batch, _):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def make_loader():
    return DataLoader(list(zip(images(8), torch.randint(3, (8,)), strict=True)), batch_size=4)


@row("`freeze` of a `LightningModule`", "works")
def test_lightning_module_freeze():
    model = Classifier(pair(alpha=1, noise_factor=0.4)[1])
    before, u = copy.deepcopy(model.state_dict()), images()
    model.freeze()
    assert torch.equal(model(u), model(u))
    assert_close(model.state_dict(), before)
    assert trainable(model) == []


@row("Lightning's weight averaging (SWA)", "needs this line after `fit`", UPDATE)
def test_lightning_swa(line):
    (plain, model), loader = map(Classifier, pair()), make_loader()
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    averaging = StochasticWeightAveraging(0.01, 1, annealing_epochs=1, device=None)
    options = {"max_epochs": 3, "precision": "64-true", "accelerator": "cpu"}
    lightning.Trainer(callbacks=[averaging], **options, **quiet).fit(model, loader)
    plain.load_state_dict(model.state_dict(), strict=False)
    torch.optim.swa_utils.update_bn(loader, plain)
    assert not torch.allclose(model.network.bn1.running_var, plain.network.bn1.running_var)
    line(loader=loader, model=model)
    assert_close(*common_state(plain, model))


@row("Torch's `update_bn`", "needs ours in its place", UPDATE)
def test_update_bn(line):
    (plain, model), loader = map(torch.optim.swa_utils.AveragedModel, pair()), make_loader()
    for each in (plain, model):
        torch.optim.swa_utils.update_bn(loader, each)
    assert model.module.bn1.num_batches_tracked == 0
    line(loader=loader, model=model)
    assert_close(*common_state(plain, model))


@row(
    "Synchronizing by torch, timm or Lightning",
    "needs ours in its place",
    "See *Train*",
)
def test_synchronizing(warmed):
    model, u = warmed(pair(alpha=1)[1], images()), images()
    expected, lightnings = model(u), lightning.pytorch.plugins.TorchSyncBatchNorm()
    theirs = nn.SyncBatchNorm.convert_sync_batchnorm, timm.layers.convert_sync_batchnorm
    for synchronize in (*theirs, lightnings.apply):
        assert isinstance(synchronize(model).bn1, BatchNormalNorm2d)  # passed by, and not lost
    assert isinstance(SyncBatchNormalNorm.convert_sync_batchnorm(model).bn1, SyncBatchNormalNorm)
    assert isinstance(lightnings.revert(model).bn1, SyncBatchNormalNorm)
    assert torch.equal(model(u), expected)


@row("`torch.compile`", "works")
@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext"])
def test_compile_takes_one_graph(name):
    model, u = convert(timm.create_model(name), 0, subclasses=True), images().float()
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True, backend="aot_eager")
    outputs = [each(u) for each in (model, compiled)]
    assert_close(*outputs)
    for output in outputs:
        output.square().sum().backward()
    assert_close(*(next(m.parameters()).grad for m in (model, compiled)), atol=1e-4, rtol=1e-3)
