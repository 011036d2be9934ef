import json
import statistics

import pytest

from normalnorm.experiments import STUDIES, Results
from normalnorm.experiments.studies.jobs import list_jobs
from normalnorm.experiments.studies.plan import GPU_STUDIES
from normalnorm.experiments.studies.tuning import FITTED, rank_recipes
from normalnorm.recorded import RECORDED

PLANNED = STUDIES | GPU_STUDIES
ARMS = [arm for study in PLANNED.values() for arm in study.arms]


def test_a_name_stands_for_one_arm_and_no_recipe_is_run_twice():
    named = {arm.name: arm for arm in ARMS}
    assert all(arm == named[arm.name] for arm in ARMS)
    recipes = [job.recipe for job in list_jobs(ARMS)]
    assert len(set(recipes)) == len(recipes)


def test_tuning_never_sees_the_test_set_or_its_seeds():
    for job in list_jobs(ARMS):
        is_tuning = job.arm.name.startswith("tune-")
        assert job.recipe.validation == is_tuning == (job.seed not in range(1, 11))


def test_every_comparison_pairs_three_seeds_or_more():
    for study in PLANNED.values():
        seeds = {arm.name: set(arm.seeds) for arm in study.arms}
        assert all(len(seeds[arm] & seeds[baseline]) >= 3 for arm, baseline in study.comparisons)


def test_the_deep_studies_have_the_recipe_that_the_search_chose_and_it_is_steady():
    search, again = (
        Results(STUDIES[name], RECORDED / "studies") for name in ("deep-recipe", "deep-steadiness")
    )
    best, [repeated] = rank_recipes(search)[0], again.arms
    chosen = search.records[best][0].recipe
    arms = [arm for name in ("deep-steadiness", "deep", "augmented") for arm in STUDIES[name].arms]
    assert {(job.recipe.lr, job.recipe.weight_decay) for job in list_jobs(arms)} == {
        (chosen.lr, chosen.weight_decay)
    }
    assert again.training_accuracy(repeated).min() >= FITTED
    assert statistics.stdev([*search.accuracy(best), *again.accuracy(repeated)]) <= 1


def test_the_rough_start_lasts_as_long_as_its_plain_network_needed_to_fit():
    search = Results(STUDIES["rough-start-length"], RECORDED / "studies", "training_score")
    [tried] = search.study.arms
    assert search.accuracy(tried.name).min() >= FITTED
    assert {arm.options["epochs"] for arm in STUDIES["rough-start"].arms} == {
        tried.options["epochs"]
    }


def test_the_long_augmented_study_has_the_recipe_and_the_noise_that_the_searches_chose():
    def winner(study, least_fit):
        paths = [job.path(RECORDED / "studies") for job in list_jobs(PLANNED[study].arms)]
        runs = [json.loads(path.read_bytes()) for path in paths]
        fitted = [r for r in runs if r["probes"]["training_score"]["accuracy"] >= least_fit]
        return max(fitted, key=lambda r: r["probes"]["score"]["accuracy"])["recipe"]

    recipe, noisy = winner("augmented-recipe", 0.99), winner("augmented-strength", 0)
    final = PLANNED["augmented-long"].arms
    assert {
        (job.recipe.lr, job.recipe.weight_decay, job.recipe.epochs)
        for job in list_jobs(final + PLANNED["augmented-strength"].arms)
    } == {(recipe["lr"], recipe["weight_decay"], 120)}
    factors = [arm.options.get("noise_factor") for arm in final]
    assert factors == [None, 0, noisy["noise_factor"], noisy["noise_factor"]]


def test_results_compare_the_score_that_is_named():
    def stored(arm):
        paths = sorted((RECORDED / "studies").glob(f"{arm}-seed?.json"))
        return [json.loads(p.read_bytes())["probes"]["score_without_noise"] for p in paths]

    pairs = zip(stored("rough-both"), stored("rough-plain"), strict=True)
    expected = [100 * (ours["accuracy"] - plain["accuracy"]) for ours, plain in pairs]
    results = Results(STUDIES["rough-start"], RECORDED / "studies", "score_without_noise")
    found = results.comparisons()["rough-both", "rough-plain"].differences
    assert list(found) == pytest.approx(expected)
