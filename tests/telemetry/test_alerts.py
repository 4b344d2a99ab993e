import re
import subprocess

import pytest

from tests.support import needs
from tests.support.processes import ROOT

ALERTS = ROOT / "examples" / "alerts"


@pytest.mark.parametrize(
    "command",
    [
        "check config --syntax-only prometheus.yml",
        "check rules rules.yml",
        "test rules rules_test.yml",
    ],
)
def test_promtool_accepts_the_example(command):
    arguments = [needs.program("promtool"), *command.split()]
    done = subprocess.run(arguments, cwd=ALERTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_rule_is_shown_to_fire_and_to_keep_quiet():
    rules = set(re.findall(r"alert: (\w+)", (ALERTS / "rules.yml").read_text()))
    tests = (ALERTS / "rules_test.yml").read_text()
    assert rules == set(re.findall(r"- alertname: (\w+)", tests))
    assert rules == set(re.findall(r"{alertname: (\w+)", tests))
