import json
import shutil
from dataclasses import replace

import pytest
import torch

from normalnorm import cli
from normalnorm.experiments.studies import monitor, plan
from normalnorm.experiments.studies.jobs import Arm, Job, Study, run_jobs
from normalnorm.experiments.studies.recorded_results import Results
from normalnorm.nn import revert
from normalnorm.training import Recipe, Trainer, read_record, runs

TINY = {"train_size": 64, "batch_size": 32, "width": 2, "epochs": 2, "backend": "reference"}
PLAIN = Arm("plain", {**TINY, "norm": "batch", "held_out_size": 50}, range(2))
OURS = Arm("ours", {**TINY, "held_out_size": 512}, range(2), inspected=True)
STUDY = Study("Does it run?", (PLAIN, OURS), (("ours", "plain"),))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(plan, "STUDIES", {"tiny": STUDY})

    def command(*words):
        status = cli.main(["study", *words, "--out", str(tmp_path)])
        return status, *capsys.readouterr()

    return command


def numbers(record):
    return record.curves, {k: v for k, v in record.probes.items() if "cpu_seconds" not in k}


def stop_after_one_epoch(job, folder, monkeypatch):
    save = runs.save_checkpoint

    def save_and_stop(trainer, path):
        save(trainer, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runs, "save_checkpoint", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run_jobs([job], folder)


def test_a_study_from_end_to_end(command, tmp_path):
    assert command("tiny", "--arm", "plain", "--seed", "1")[0] == 0
    (first,) = tmp_path.iterdir()
    written = first.stat().st_mtime_ns
    assert "1 of 4" in command()[1]

    status, printed, progress = command("tiny", "--jobs", "2")
    assert status == 0 and "3/3" in progress
    assert first.stat().st_mtime_ns == written
    names = [f"{arm}-seed{seed}.json" for arm in ("ours", "plain") for seed in (0, 1)]
    assert sorted(path.name for path in tmp_path.iterdir()) == names

    results = Results(STUDY, tmp_path)
    direct = Trainer(replace(Job(PLAIN, 0).recipe, held_out_size=None)).fit()
    assert results.accuracy("plain")[0] == 100 * direct.curves.held_out_accuracy[-1]
    gain = (results.accuracy("ours") - results.accuracy("plain")).mean()
    assert f"ours minus plain: {gain:+z.2f}" in printed
    assert f"  plain  {results.accuracy('plain')[0]:.2f}% " in printed
    assert results.probe("ours", "after", "joint_r2").shape == (2, 4)
    r2 = results.channels("ours", "after", "r2")
    assert len(r2) == 2 * (2 + 4 + 8 + 8)
    assert results.probe("ours", "after", "r2", mean=True)[0, 0] == pytest.approx(r2[:2].mean())
    assert command("all")[1:] == (printed, "")


def test_a_stopped_run_resumes_to_the_same_curves_and_probes(tmp_path, monkeypatch):
    job = Job(OURS, 0)
    stop_after_one_epoch(job, tmp_path / "stopped", monkeypatch)
    assert not job.path(tmp_path / "stopped").exists()
    for folder in "stopped", "straight":
        run_jobs([job], tmp_path / folder)
    resumed, straight = job.read(tmp_path / "stopped"), job.read(tmp_path / "straight")
    assert (resumed.resumed_after, len(resumed.probes["r2_by_epoch"])) == ([1], 3)
    assert numbers(resumed) == numbers(straight)


def test_a_record_outlives_a_new_option_but_not_a_changed_recipe(tmp_path):
    job = Job(PLAIN, 0)
    run_jobs([job], tmp_path)
    content = json.loads(job.path(tmp_path).read_text())
    del content["recipe"]["transform"]
    job.path(tmp_path).write_text(json.dumps(content))
    assert job.read(tmp_path).recipe == Recipe(**PLAIN.options)

    longer = Job(replace(PLAIN, options={**PLAIN.options, "epochs": 3}), 0)
    with pytest.raises(ValueError, match=r"plain-seed0.json is the record of another recipe"):
        run_jobs([longer], tmp_path)
    assert read_record(job.path(tmp_path)).recipe.epochs == 2


def test_a_diverged_run_is_recorded_and_reported(command):
    wild = replace(OURS, options={**OURS.options, "lr": 1e30}, seeds=range(1))
    plan.STUDIES["wild"] = Study("?", (wild, PLAIN), (("ours", "plain"),))
    status, printed, _ = command("wild", "--jobs", "1")
    assert status == cli.DIVERGED and "diverged" in printed and "minus" not in printed


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["huge"], "paper, all, not 'huge'"),
        (["tiny", "--arm", "other"], "plain, ours, not 'other'"),
        (["tiny", "--seed", "7"], "0, 1, not '7'"),
        (["tiny", "--jobs", "0"], "at least 1"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(command, tmp_path, words, named):
    status, _, error = command(*words)
    assert status == cli.FAILED and named in error and not list(tmp_path.iterdir())


@pytest.mark.parametrize("probes", [{}, {"score": 0.5}, {"score": {"accuracy": "high"}}])
def test_a_record_with_no_score_is_named(command, tmp_path, probes):
    command("tiny", "--arm", "plain", "--seed", "0")
    (path,) = tmp_path.iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"probes": probes}))
    status, _, error = command("tiny")
    assert status == cli.FAILED and path.name in error and error.count("\n") == 1


def test_early_probes_change_no_number_and_a_copied_folder_resumes(tmp_path, monkeypatch):
    job = Job(replace(OURS, inspected=False, r2_steps=(0, 1, 4)), 0)
    stop_after_one_epoch(job, tmp_path / "there", monkeypatch)
    shutil.move(tmp_path / "there", tmp_path / "here")
    run_jobs([job], tmp_path / "here")
    record, direct = job.read(tmp_path / "here"), Trainer(job.recipe).fit()
    assert record.resumed_after == [1] and record.curves == direct.curves
    by_step = record.probes["r2_by_step"]
    assert list(by_step) == ["0", "1", "4"]
    assert by_step["0"] == monitor.r2_by_layer(Trainer(job.recipe)) != by_step["1"]
    assert by_step["4"] == monitor.r2_by_layer(direct)


def test_the_other_scores_are_those_of_torchs_own_layers_and_tools(tmp_path):
    """With the transform off and the noise off, the layer is BatchNorm."""
    job = Job(Arm("noisy", {**TINY, "alpha": 0.0, "noise_factor": 2.0}, range(1)), 0)
    run_jobs([job], tmp_path)
    probes, trainer = job.read(tmp_path).probes, Trainer(job.recipe).fit()
    plain, data = revert(trainer.model), trainer.data

    def loss(examples):
        return torch.nn.functional.cross_entropy(plain.eval()(examples.images), examples.labels)

    assert probes["training_score"]["loss"] == pytest.approx(loss(data.train).item(), rel=1e-4)
    torch.optim.swa_utils.update_bn(data.train.images.split(32), plain)
    again = probes["score_without_noise"]["loss"]
    assert again == pytest.approx(loss(data.held_out).item(), rel=1e-4)
    assert again != pytest.approx(probes["score"]["loss"], rel=1e-3)


def fail(*_):
    raise TypeError("this device has no float64")


def test_a_probe_that_fails_costs_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "measure_network", fail)
    monkeypatch.setattr(monitor, "r2_by_layer", fail)
    with pytest.warns(UserWarning, match="no float64"):
        run_jobs([Job(OURS, 0)], tmp_path)
    probes = Job(OURS, 0).read(tmp_path).probes
    assert "no float64" in probes["error"] and probes["score"]["size"] == 597


def test_a_run_that_cannot_be_scored_keeps_its_weights_for_the_next_try(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(monitor, "final_scores", fail)
        with pytest.warns(UserWarning), pytest.raises(RuntimeError, match="weights are kept"):
            run_jobs([Job(PLAIN, 0)], tmp_path)
    run_jobs([Job(PLAIN, 0)], tmp_path)
    assert Job(PLAIN, 0).read(tmp_path).resumed_after == [2]
