import os
import subprocess
import sys
import time

import pytest

from normalnorm.experiments.workers import run_all

PROGRAM = """
import os, time
from normalnorm.experiments.workers import run_all
def work():
    print(os.getpid(), flush=True)
    time.sleep(120)
run_all([work, work], workers=2, progress=False)
"""


def test_results_keep_the_order_of_their_tasks():
    tasks = [lambda: time.sleep(0.3) or "slow", lambda: "quick"]
    assert run_all(tasks, workers=2, progress=False) == ["slow", "quick"]


@pytest.mark.skipif(os.name != "posix", reason="an orphan can tell only on POSIX")
def test_workers_do_not_outlive_a_kill():
    command = [sys.executable, "-c", PROGRAM]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert len({int(parent.stdout.readline()) for _ in range(2)} - {parent.pid}) == 2
        parent.kill()
        parent.communicate(timeout=60)  # The pipe stays open for as long as a worker lives.
