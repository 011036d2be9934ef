"""Defines a study and its training runs, and makes the runs that have no stored record yet."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from joblib import cpu_count

from normalnorm._support.argument_checks import check_choice
from normalnorm.experiments.comparison.default_arms import PAIRS, PARTS
from normalnorm.experiments.runner import run_arms
from normalnorm.experiments.studies.arms import ARMS
from normalnorm.experiments.studies.final_evaluation import shared_data
from normalnorm.experiments.studies.monitor import Monitor
from normalnorm.training.recipe import Recipe
from normalnorm.training.records import Record, is_number, read_record, write_record
from normalnorm.training.runs import run


@dataclass(frozen=True)
class Arm:
    """One training configuration in a study, which is repeated over seeds.

    Attributes:
        name: The start of the file name of each of its records.
        options: The fields of its recipe, but for the seed.
        seeds: Arms are compared on the seeds that they share.
        inspected: Whether its records hold measurements of each layer's activations.
        r2_steps: The numbers of steps after which each layer's Q–Q R² is recorded. If there are
            none, an inspected arm has it recorded after every epoch.
        scored_on: How many held-out images give the final score. None is all of them.
    """

    name: str
    options: Mapping[str, Any]
    seeds: range
    inspected: bool = False
    r2_steps: tuple[int, ...] = ()
    scored_on: int | None = None


class Study(NamedTuple):
    """An experiment of the book: a question, its arms, and the comparisons that were planned.

    Attributes:
        question: What the study asks, in a sentence.
        arms: The training configurations that it runs.
        comparisons: Each as the names of an arm and of its baseline.
    """

    question: str
    arms: tuple[Arm, ...]
    comparisons: tuple[tuple[str, str], ...] = ()


def four_arms(question: str, template: Arm, **layer_options: Any) -> Study:
    """Plan the arms and the comparisons that ``compare`` makes, for one of our recipes.

    Args:
        question: What the study asks.
        template: What the arms share. Its name is the start of theirs.
        layer_options: For the three arms with our layer. A part that an arm turns off stays off.
    """
    arms = {
        part: replace(
            template,
            name=f"{template.name}-{part.replace(' ', '-')}",
            options={**template.options, **({} if part == "plain" else layer_options), **changes},
        )
        for part, changes in zip(PARTS, ARMS.values(), strict=True)
    }
    pairs = tuple((arms[arm].name, arms[baseline].name) for arm, baseline in PAIRS)
    return Study(question, tuple(arms.values()), pairs)


class Job(NamedTuple):
    """One training run of a study: an ``arm`` (a training configuration) with a ``seed``."""

    arm: Arm
    seed: int

    @property
    def recipe(self) -> Recipe:
        """The recipe of this run: its arm's options, with its seed."""
        return Recipe(**self.arm.options, seed=self.seed)

    def path(self, folder: Path) -> Path:
        """Return the path of this run's record in a folder."""
        return folder / f"{self.arm.name}-seed{self.seed}.json"

    def read(self, folder: Path) -> Record:
        """Read this run's record from a folder.

        Raises:
            ValueError: If the file there is damaged, or is the record of another recipe.
        """
        record = read_record(self.path(folder))
        if record.recipe != self.recipe:
            raise ValueError(
                f"{self.path(folder)} is the record of another recipe than the arm "
                f"{self.arm.name} has now. Move it away to run the arm again."
            )
        score = record.probes.get("score")
        accuracy = score.get("accuracy") if isinstance(score, dict) else None
        if record.status == "finished" and not (is_number(accuracy) and 0 <= accuracy <= 1):
            raise ValueError(f"{self.path(folder)} has no score. Move it away to run it again.")
        return record


def list_jobs(arms: Iterable[Arm]) -> list[Job]:
    """Return each run once, ordered by seed, so that a study stopped early has paired runs."""
    distinct = {arm.name: arm for arm in arms}.values()
    return sorted((Job(arm, seed) for arm in distinct for seed in arm.seeds), key=lambda j: j.seed)


def select_jobs(jobs: list[Job], arms: list[str] | None, seeds: list[int] | None) -> list[Job]:
    """Keep the runs of the given arms and seeds. ``None`` keeps all.

    Raises:
        ValueError: If no run has one of those arms, or no run of them has one of those seeds.
    """
    for name in arms or ():
        check_choice("the arm", name, dict.fromkeys(job.arm.name for job in jobs))
    jobs = [job for job in jobs if arms is None or job.arm.name in arms]
    for seed in seeds or ():
        check_choice("the seed", str(seed), dict.fromkeys(str(job.seed) for job in jobs))
    return [job for job in jobs if seeds is None or job.seed in seeds]


def run_jobs(
    jobs: Iterable[Job],
    out: Path,
    *,
    workers: int | None = 1,
    device: str = "cpu",
    progress: bool = False,
) -> None:
    """Make the runs that have no record in ``out``. A stopped run resumes at its last epoch.

    Args:
        jobs: The runs that should have a record in the end.
        out: The folder of records. No weights are left in it.
        workers: How many runs to make at once; ``None`` is one for each core, or four on a GPU.
            Each run has one thread, so this changes no number.
        device: A torch device.
        progress: Show the runs made and the time left.
    """
    if workers is not None and workers < 1:
        raise ValueError(f"jobs must be at least 1, not {workers}")
    planned = {(job.arm.name, job.seed): job for job in jobs}
    run_arms(
        {arm: [seed for name, seed in planned if name == arm] for arm, _ in planned},
        lambda *key: _run(planned[key], out, device),
        stored=lambda *key: planned[key].read(out) if planned[key].path(out).exists() else None,
        workers=workers or (cpu_count() if device == "cpu" else 4),
        progress=progress,
    )


def _run(job: Job, out: Path, device: str) -> Record:
    threads, unfinished = torch.get_num_threads(), job.path(out).with_suffix(".unfinished")
    monitor = Monitor(unfinished, job.arm.inspected, job.arm.r2_steps, job.arm.scored_on)
    if job.recipe.backend == "compiled":
        torch.compiler.reset()  # Earlier runs would use up its limit of recompilations.
    torch.set_num_threads(1)
    try:
        record = run(
            job.recipe,
            unfinished,
            data=shared_data(job.recipe, job.recipe.held_out_size),
            device=device,
            watch=monitor.after_epoch,
            watch_steps=monitor.after_step,
            probe=monitor.measures,
        )
    finally:
        torch.set_num_threads(threads)
    assert record is not None  # Only the followers of a process group get none.
    if record.status == "finished" and "score" not in record.probes:
        next(unfinished.glob("*.json")).unlink()  # So that the next try scores the checkpoint.
        raise RuntimeError(
            f"Scoring failed with {record.probes['error']}. The weights are kept in {unfinished}."
        )
    write_record(record, job.path(out))
    shutil.rmtree(unfinished)
    return record
