"""The text that ``normalnorm study`` prints: the list of studies, and their results."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from normalnorm.experiments.comparison.statistics import format_interval
from normalnorm.experiments.studies.jobs import Job, Study, list_jobs
from normalnorm.experiments.studies.recorded_results import Results, accuracy


def overview(studies: Mapping[str, Study], folder: Path) -> str:
    """List the studies, with how many of each one's runs have a record in the folder."""
    lines = []
    for name, study in studies.items():
        done = [job.path(folder).exists() for job in list_jobs(study.arms)]
        lines.append(f"{name:<18} {sum(done):>3} of {len(done):<3} {study.question}")
    return "\n".join(lines)


def summary(studies: Iterable[Study], finished: list[Job], folder: Path) -> str:
    """List the accuracy of each finished run, and the comparisons of each complete study."""
    lines = []
    for study in studies:
        jobs = list_jobs(study.arms)
        records = {job.path(folder): job.read(folder) for job in jobs if job in finished}
        if records:
            lines += ["", study.question]
        width = max(len(arm.name) for arm in study.arms)
        for arm in study.arms:
            paths = (Job(arm, seed).path(folder) for seed in arm.seeds)
            scores = [f"{accuracy(records[path]):.2f}%" for path in paths if path in records]
            if scores:
                listed = " ".join(scores).replace("nan%", "diverged")
                lines.append(f"  {arm.name:<{width}}  {listed}")
        if sum(record.status == "finished" for record in records.values()) == len(jobs):
            for compared in Results(study, folder).comparisons().values():
                interval = format_interval(compared.estimate, 2)
                lines.append(
                    f"  {compared.arm} minus {compared.baseline}: {interval}, {compared.verdict}"
                )
    return "\n".join(lines).lstrip()
