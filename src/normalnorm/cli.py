"""The ``normalnorm`` command. Torch is imported only once there is something to train."""

import argparse
import signal
import sys
from collections.abc import Sequence
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn, get_args

from normalnorm._support.argument_checks import check_choice
from normalnorm.training.cifar import fetch
from normalnorm.training.recipe import PRESETS, Recipe
from normalnorm.training.sources import HOME_URL, SOURCES, DataError

FAILED, MISUSED, DIVERGED, INTERRUPTED = 1, 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = vars(_parser().parse_args(argv))
    command = options.pop("command")
    # A scheduler's request to stop should clean up as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return command(**options)
    except (DataError, OSError, RuntimeError, ValueError) as error:  # Torch raises RuntimeError.
        _tell(f"normalnorm: error: {' '.join(str(error).split())}")
        return FAILED
    except KeyboardInterrupt:
        _tell("normalnorm: interrupted. Run the same command to carry on.")
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)


def _data(name: str, url: str) -> int:
    source = SOURCES[name]
    train, test = (split.per_file * len(split.stems) for split in (source.train, source.test))
    copy = fetch(name, url)
    print(f"{source.title} is ready in {copy}: {train:,} training, {test:,} test images.")
    return 0


def _train(preset: str | None, device: str, out: Path, quiet: bool, **given: Any) -> int:
    recipe = Recipe(**(PRESETS[preset] if preset else {}) | given)

    from normalnorm.experiments.studies.layer_probes import summarize
    from normalnorm.training.runs import run

    record = run(
        recipe, out.expanduser(), device=device, probe=summarize, report=None if quiet else _tell
    )
    if record is None:
        return 0
    curves = record.curves
    if record.status == "diverged":
        print(f"Diverged in epoch {curves.epochs + 1}: the loss is not finite. Try a lower --lr.")
        return DIVERGED
    print(
        f"{'Validation' if recipe.validation else 'Test'} accuracy "
        f"{curves.held_out_accuracy[-1]:.2%}, loss {curves.held_out_loss[-1]:.4f}, "
        f"after epoch {curves.epochs}."
    )
    return 0


def _study(
    name: str | None,
    arm: list[str] | None,
    seed: list[int] | None,
    jobs: int | None,
    device: str,
    out: Path,
    quiet: bool,
) -> int:
    from normalnorm.experiments.studies.jobs import list_jobs, run_jobs, select_jobs
    from normalnorm.experiments.studies.plan import GPU_STUDIES, STUDIES
    from normalnorm.experiments.studies.report import overview, summary

    out = out.expanduser()
    known = STUDIES | GPU_STUDIES
    if name is None:
        print(overview(known, out))
        return 0
    check_choice("the study", name, [*known, "all"])
    studies = list(STUDIES.values()) if name == "all" else [known[name]]
    chosen = select_jobs(list_jobs(each for study in studies for each in study.arms), arm, seed)
    run_jobs(chosen, out, workers=jobs, device=device, progress=not quiet)
    print(summary(studies, chosen, out))
    return DIVERGED if any(job.read(out).status == "diverged" for job in chosen) else 0


def _tell(message: str) -> None:
    print(message, file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISUSED, f"normalnorm: error: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="normalnorm", description="Train networks with normality normalization.")
    parser.add_argument("--version", action="version", version=version("normalnorm"))
    commands = parser.add_subparsers(title="commands", required=True, metavar="{data,train,study}")

    about = "Verify your copy of CIFAR, or download one into NORMALNORM_DATA or your cache folder."
    data = commands.add_parser("data", help="download or verify a data set", description=about)
    data.set_defaults(command=_data)
    data.add_argument(
        "name", nargs="?", choices=SOURCES, default="cifar10", help="default: cifar10"
    )
    data.add_argument(
        "--url", default=HOME_URL, help="web folder to fetch from (default: %(default)s)"
    )

    about = "Train one network and record the result. The same command resumes a stopped run."
    train = commands.add_parser(
        "train", help="train one network", description=about, usage="%(prog)s [options]"
    )
    train.set_defaults(command=_train)
    train.add_argument("--preset", choices=PRESETS, help="a named recipe, which options override")
    _add_run_options(train)
    recipe = train.add_argument_group("recipe", argument_default=argparse.SUPPRESS)
    for option in fields(Recipe):
        flag, about = f"--{option.name.replace('_', '-')}", option.metadata["about"]
        kind = (*get_args(option.type), option.type)[0]  # int, from int or from int | None
        if kind is bool:
            recipe.add_argument(flag, action="store_true", help=about)
            continue
        if option.default is not None:
            about += f" (default: {option.default})"
        choices = option.metadata.get("choices")
        metavar = None if choices else "N" if kind is int else "X"
        recipe.add_argument(
            flag, type=kind, choices=choices, metavar=metavar, help=about.replace("%", "%%")
        )

    about = "Make a study's missing runs and compare its arms. The same command resumes it."
    study = commands.add_parser("study", help="run one of the book's studies", description=about)
    study.set_defaults(command=_study)
    study.add_argument("name", nargs="?", help="a study, or all (default: list them)")
    study.add_argument("--arm", action="append", help="only this arm; may be repeated")
    study.add_argument("--seed", action="append", type=int, help="only this seed; likewise")
    study.add_argument(
        "--jobs", type=int, metavar="N", help="runs at once (default: one a core, or four on a GPU)"
    )
    _add_run_options(study)
    return parser


def _add_run_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", default="cpu", help="any torch device (default: cpu)")
    command.add_argument(
        "--out", type=Path, default="runs", help="folder of records and checkpoints (default: runs)"
    )
    command.add_argument("--quiet", action="store_true", help="print only the result")
