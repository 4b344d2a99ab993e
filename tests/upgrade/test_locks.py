"""Releases that run side by side must take the same locks."""

import re
import runpy

import pytest

from orderloom.db import functions
from tests.upgrade.release import COMMITS, PREVIOUS, unpack_release


def locks_in(definitions):
    return set(re.findall(r"pg_advisory_xact_lock\(.*\)", definitions))


@pytest.mark.slow
def test_every_lock_of_the_last_releases_functions_is_still_taken(tmp_path):
    unpack_release(COMMITS[PREVIOUS], tmp_path)
    released = runpy.run_path(tmp_path / "src/orderloom/db/functions.py")["definitions"]()
    assert len(locks_in(released)) == 2
    assert locks_in(released) <= locks_in(functions.definitions())


def test_a_name_is_not_rewritten_inside_a_text():
    sql = "-- it's\nSELECT orderloom.assign('orderloom.assign', 'it''s'), orderloom.assign()"
    assert functions.with_installed_names(sql) == sql.replace(
        "assign(", f"assign_{functions.EDITION}("
    )
