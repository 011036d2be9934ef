"""The records of the book's long runs. They ship with the package, so a chapter runs anywhere."""

from pathlib import Path

__all__ = ["RECORDED"]

RECORDED = Path(__file__).parent
"""The folder of records: a file for each benchmark, and a folder for each kind of run."""
