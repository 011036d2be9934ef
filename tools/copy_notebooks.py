"""Copy the portable edition into a folder, to read and to edit. Nothing there is overwritten."""

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "book/_ext"))

from portable import FOLDER, Edition  # noqa: E402


def copy_notebooks(folder: Path) -> None:
    """Write the pages that ``folder`` lacks, and say how many it had."""
    files = Edition(ROOT).files()
    missing = [name for name in files if not (folder / name).exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for name in missing:
        (folder / name).write_text(files[name], encoding="utf-8")
    print(f"Copied {len(missing)} of {len(files)} pages to {folder}.")
    if len(missing) < len(files):
        print("The others are as you left them. Delete or rename one to get a fresh copy.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / FOLDER)
    copy_notebooks(parser.parse_args().folder)
