import json
import re
from dataclasses import fields
from pathlib import Path

import pytest

from normalnorm.cli import main
from normalnorm.training import Recipe, Record, read_record

MANUAL = Path(__file__).parents[1] / "book" / "reference"
SMALL = "--train-size 32 --held-out-size 16 --batch-size 16 --width 2 --backend reference"


@pytest.fixture
def normalnorm(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, and return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NORMALNORM_DATA", str(tmp_path / "nothing"))

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def the_record():
    (path,) = Path("runs").glob("*.json")
    json.loads(path.read_text(), parse_constant=pytest.fail)  # NaN is not JSON.
    return read_record(path)


def test_it_learns_the_digits_with_a_progress_bar(normalnorm):
    status, out, err = normalnorm("train --data digits --epochs 2 --width 8 --backend reference")
    record = the_record()
    accuracy = record.curves.held_out_accuracy[-1]
    assert (status, record.status) == (0, "finished")
    assert accuracy > 0.9
    assert out.startswith(f"Test accuracy {accuracy:.2%}")
    assert "epoch 2/2: 100%" in err
    assert len(record.probes) == 4


def test_options_override_a_preset(normalnorm):
    status, out, err = normalnorm(f"train {SMALL} --data digits --epochs 1 --preset paper --quiet")
    recipe = the_record().recipe
    assert (status, err, out.count("\n")) == (0, "", 1)
    assert (recipe.model, recipe.lr, recipe.epochs, recipe.batch_size) == ("resnet18", 0.1, 1, 16)


@pytest.mark.parametrize("norm", ["batch", "batch-normal", "decorrelated-normal"])
def test_a_diverged_run_is_recorded_as_diverged(normalnorm, norm):
    for _ in "run", "ask again":
        status, out, _ = normalnorm(f"train {SMALL} --norm {norm} --lr 1e30")
        assert (status, the_record().status) == (3, "diverged")
        assert out.startswith("Diverged in epoch 1")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("data mnist", "invalid choice: 'mnist'"),
        ("train --epochs two", "--epochs"),
        ("train --epochs 0", "epochs must be"),
        ("train --lr nan", "lr must be finite"),
        ("train --seed -1", "seed must be"),
        ("train --norm batch --alpha 0", "'batch-normal' has"),
        ("train --train-size 5000", "from 1 to 1200"),
        ("train --train-size 10", "batch_size must be"),
        ("train --model vit --width 6", "four heads"),
        ("train --width 10000000000000000", "width must be at most"),
        *((f"train --{size} {10**20}", "must be at most") for size in ("width", "newton-steps")),
        ("train --device gpu", "device 'gpu'"),
        ("train --device cuda:99", "device 'cuda:99'"),
        ("train --device meta", "device 'meta'"),
        ("train --data cifar100", "`normalnorm data cifar100`"),
        (f"train --out {__file__}", "test_cli.py"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(normalnorm, line, cause):
    status, out, err = normalnorm(line)
    assert status in (1, 2)
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("normalnorm: error: ")
    assert cause in err
    assert not Path("runs").exists()


@pytest.mark.parametrize("command", ["data", "train"])
def test_the_manual_has_every_option(normalnorm, command):
    options = set(re.findall(r"--[a-z-]+", normalnorm(f"{command} --help")[1])) - {"--help"}
    assert options <= set(re.findall(r"--[a-z-]+", (MANUAL / "command-line.md").read_text()))
    assert command == "data" or len(options) > len(fields(Recipe))


def test_the_manual_has_every_field_of_a_record():
    text = (MANUAL / "formats.md").read_text()
    assert all(f"`{field.name}`" in text for field in fields(Record))


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record["recipe"].update(lr=0.5),
        lambda record: record.update(status="x"),
        lambda record: record.update(curves={}),
        lambda record: record["curves"].update(held_out_accuracy=["high"]),
        lambda record: record.update(seconds=None),
    ],
)
def test_an_edited_record_is_not_taken_for_this_runs(normalnorm, edit):
    line = f"train {SMALL} --epochs 1 --norm batch"
    normalnorm(line)
    (path,) = Path("runs").glob("*.json")
    record = json.loads(path.read_text())
    edit(record)
    path.write_text(json.dumps(record))
    status, out, err = normalnorm(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert path.name in err
