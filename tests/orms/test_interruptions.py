import signal

import psutil
import pytest

from tests.orms import app as orms
from tests.orms.app import FLOWS, POINTS, SHARING, ledger
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("stop_with", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("point", POINTS)
async def test_an_effect_lands_once_wherever_its_processor_is_stopped(
    processes, database_url, monkeypatch, point, stop_with
):
    processes.settings.update(app=orms.APP, node_timeout=3)
    async with orms.app.connect(database_url=database_url) as runtime:
        await runtime.db.execute(orms.TABLE)
        with monkeypatch.context() as patch:
            patch.setenv("STOP_AT", point)
            patch.setenv("STOP_WITH", stop_with)
            doomed = await processes.serve("dispatcher,processor")
        (child,) = doomed.children()
        # A parent that is frozen replaces no child.
        doomed.popen.send_signal(signal.SIGSTOP)
        flows = FLOWS + SHARING
        for flow in flows:
            await flow.submit({"fail": "ship"}, id=flow.name)

        def is_stopped():
            return child.status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED)

        await eventually(is_stopped)
        await processes.serve("dispatcher,processor")

        async def all_failed():
            return all([(await orms.app.get(flow.name)).status == "FAILED" for flow in flows])

        await eventually(all_failed, timeout=60)
        if stop_with == "SIGSTOP":
            doomed.thaw()
            await doomed.wait_for("rejoined")
            await doomed.terminate()
        for flow in flows:
            entries = ["booked", "unbooked"]
            if flow in SHARING:
                entries = ["opened", *entries, "closed"]
            assert await ledger(runtime.db, flow.name) == entries, flow.name
            assert (await orms.app.get(flow.name)).failure.step == "ship"
