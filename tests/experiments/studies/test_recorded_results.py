import numpy as np
import pytest
from scipy import stats

from normalnorm.experiments.studies.jobs import Arm, Job, Study
from normalnorm.experiments.studies.recorded_results import Results
from normalnorm.experiments.studies.tuning import rank_recipes
from normalnorm.training.records import Curves, Record, write_record


def results_of(folder, accuracies, comparisons, timings=None):
    arms = tuple(
        Arm(name, {"epochs": 2}, range(len(values))) for name, values in accuracies.items()
    )
    for arm in arms:
        for seed, value in enumerate(accuracies[arm.name]):
            job = Job(arm, seed)
            cpu, seconds = timings[arm.name][seed] if timings else ("any", 0)
            record = Record(
                status="diverged" if value is None else "finished",
                recipe=job.recipe,
                data={},
                commit=None,
                versions={},
                hardware={"cpu": cpu},
                seconds=seconds,
                resumed_after=[],
                curves=Curves([2, 1], [0.5, 0.75], [2, 1], [0.25, 0.5]),
                probes={} if value is None else {"score": {"accuracy": value / 100}},
            )
            write_record(record, job.path(folder))
    return Results(Study("?", arms, comparisons), folder)


def test_verdicts_use_shared_seeds_and_allow_for_the_number_of_comparisons(tmp_path):
    accuracies = {
        "base": [50, 60, 70, 80],
        "better": [55, 65.1, 74.9],
        "marginal": [48.7, 59, 69.4],
        "same": [51, 59, 70.5, 80],
    }
    planned = tuple((name, "base") for name in ("better", "marginal", "same"))
    better, marginal, same = results_of(tmp_path, accuracies, planned).comparisons().values()
    oracle = stats.ttest_rel(accuracies["marginal"], accuracies["base"][:3])
    assert marginal.estimate[1:] == pytest.approx(tuple(oracle.confidence_interval()))
    assert oracle.pvalue < 0.05 < marginal.p == pytest.approx(2 * oracle.pvalue)
    assert [c.verdict for c in (better, marginal, same)] == [
        "higher",
        "perhaps lower",
        "no detectable difference",
    ]


def test_times_are_compared_only_on_like_hardware(tmp_path):
    timings = {
        "plain": [("fast", 10), ("fast", 10), ("slow", 30)],
        "both": [("fast", 12), ("fast", 12), ("slow", 45)],
        "later": [("slow", 60), ("slow", 60), ("slow", 60)],
        "elsewhere": [("other", 5), ("other", 5), ("other", 5)],
    }
    results = results_of(tmp_path, dict.fromkeys(timings, (50, 51, 52)), (), timings)
    costs = [results.cost(arm, "plain") for arm in timings]
    np.testing.assert_allclose(costs, [1, 1.2, 2, np.nan])
    assert "60 s (×2.00)" in repr(results) and " 5 s\n" in repr(results)


def test_runs_that_lost_different_layers_are_not_lined_up(tmp_path):
    results = results_of(tmp_path, {"arm": (50, 51)}, ())
    for record, alive in zip(results.records["arm"], ("ab", "ac"), strict=True):
        record.probes["layers"] = {name: {"r2": [0.5, 1]} for name in alive}
    with pytest.raises(ValueError, match="no probe of b, c"):
        results.probe("arm", "r2")
    assert results.channels("arm", "r2").tolist() == [0.5, 1] * 4


def test_r2_by_step_is_taken_after_the_transform_and_over_the_layers_that_were_probed(tmp_path):
    results = results_of(tmp_path, {"arm": (50, 51)}, ())
    first, second = results.records["arm"]
    first.probes["r2_by_step"] = {"80": {"a": [0.1, 0.5], "b": [0.1, 1.0]}}
    second.probes["r2_by_step"] = {"80": {"a": [0.1, 0.25]}}
    assert results.r2_by_step("arm")[80].tolist() == [0.75, 0.25]
    assert results.r2_by_step("arm", min)[80].tolist() == [0.5, 0.25]


def test_a_diverged_run_is_shown_and_never_averaged_away(tmp_path):
    results = results_of(tmp_path, {"a": [50, None, 52], "b": [50, 51, 53]}, (("a", "b"),))
    np.testing.assert_allclose(results.accuracy("a"), [50, np.nan, 52])
    np.testing.assert_allclose(results.training_accuracy("a"), [75, np.nan, 75])
    with pytest.raises(ValueError, match="diverged"):
        results.comparisons()


def test_tuning_prefers_a_recipe_that_fits_and_passes_over_one_that_diverged(tmp_path):
    results = results_of(tmp_path, {"a": [50], "b": [52], "c": [None], "d": [51]}, ())
    assert rank_recipes(results) == ["b", "d", "a"]
    results.records["a"][0].curves.train_accuracy[-1] = 0.99
    assert rank_recipes(results) == ["a", "b", "d"]
    results.records["a"][0].probes["training_score"] = {"accuracy": 0.98}
    results.records["d"][0].probes["training_score"] = {"accuracy": 0.99}
    assert rank_recipes(results) == ["d", "b", "a"]
