"""A few rounds of the service. Its memory is judged only in the long run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SERVICE = Path(__file__).parents[1] / "support" / "service.py"


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")
def test_the_service_gives_no_wrong_answer_and_does_not_hang():
    command = [sys.executable, SERVICE, "--rounds", "3", "--seed", "1"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stderr
    totals = dict(re.findall(r"^(\w+): (\d+)", process.stdout, re.MULTILINE))
    assert (totals["rounds"], totals["forks"]) == ("3", "3") and int(totals["calls"]) > 600
    assert int(totals["interrupts"]) > 0
    for failure in "bad shape", "failed check", "index out of range", "capacity", "full disk":
        assert failure in process.stdout
