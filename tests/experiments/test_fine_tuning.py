import torch
from torch import nn

from normalnorm.experiments import fine_tuning
from normalnorm.training import load_dataset


def test_it_tunes_on_validation_and_trains_the_arms_at_the_best_rate(tmp_path, monkeypatch):
    calls, train = [], fine_tuning.train

    def watched(data, rate, model, seed):
        calls.append((len(data.held_out), rate, seed))
        return train(data, rate, model, seed)

    for name, value in {
        "IMAGES": 128,
        "RATES": (1e-9, 0.05),
        "SEEDS": range(1, 3),
        "train": watched,
        "load_dataset": lambda _, **options: load_dataset("digits", **options),
        "make_model": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.BatchNorm1d(10)),
    }.items():
        monkeypatch.setattr(fine_tuning, name, value)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    made = fine_tuning.record(tmp_path)
    validation, test = 240, 597
    assert calls[:2] == [(validation, 1e-9, 0), (validation, 0.05, 0)]
    assert calls[2:] == 4 * [(test, 0.05, 1)] + 4 * [(test, 0.05, 2)]
    assert fine_tuning.results(tmp_path).runs == made.runs == fine_tuning.record(tmp_path).runs
    assert len(calls) == 10
