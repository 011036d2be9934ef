"""Every call that a release accepted is still accepted, with the same defaults."""

import json
import pkgutil
import runpy
from pathlib import Path

import pytest

from normalnorm.cli import main

HERE = Path(__file__).parent
parameters = runpy.run_path(str(HERE / "surface.py"))["parameters"]
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(then, now):
    current = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(then):
        if name not in current:
            yield f"{name} is gone"
        elif kind in POSITIONAL and current[name][:2] != (place, kind):
            yield f"{name} has moved"
        elif default not in ("required", current[name][2]):
            yield f"{name} has another default"
    for name, kind, default in now:
        if default == "required" and "VAR" not in kind and name not in [p[0] for p in then]:
            yield f"{name} is new and required"


def test_the_check_sees_each_kind_of_break():
    then = parameters(lambda a, b=1, *, c=2: None)
    assert not list(breaks(then, parameters(lambda a, b=1, d=0, *, c=2, e=3: None)))
    for now in (
        lambda a, *, c=2: None,
        lambda a, d=0, b=1, *, c=2: None,
        lambda a, b=1, *, c=3: None,
        lambda a, b=1, *, c=2, d: None,
    ):
        assert list(breaks(then, parameters(now)))


@pytest.mark.parametrize("release", sorted(HERE.glob("names-*.json")), ids=lambda path: path.stem)
def test_released_names_and_signatures_hold(release):
    broken = []
    for path, then in json.loads(release.read_bytes()).items():
        try:
            thing = pkgutil.resolve_name(path)
        except (AttributeError, ModuleNotFoundError) as error:
            broken.append(f"{path}: {error}")
            continue
        if then is not None:
            broken += [f"{path}: {fault}" for fault in breaks(then, parameters(thing))]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("data", "cifar10 cifar100 --url"),
        ("study", "--arm --seed --jobs --device --out --quiet"),
        (
            "train",
            "--preset paper --device --out --quiet --data digits cifar10 cifar100 --train-size "
            "--held-out-size --validation --augment --model cnn cnn8 resnet10 resnet18 wrn16 wrn28 "
            "vit --width --norm batch layer group instance decorrelated batch-normal layer-normal "
            "group-normal instance-normal decorrelated-normal --noise-factor --alpha "
            "--newton-steps --transform power log --noise scaled unscaled dropout --backend auto "
            "reference compiled --epochs --batch-size --optimizer sgd adamw --lr --weight-decay "
            "--schedule cosine step --dtype float32 float64 --mixed-precision --seed",
        ),
    ],
)
def test_released_flags_and_choices_hold(command, words, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    offered = capsys.readouterr().out.translate(str.maketrans("{},[]", "     ")).split()
    assert set(words.split()) <= set(offered)
