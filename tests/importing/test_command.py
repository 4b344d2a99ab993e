import json

import pytest

from orderloom.shop import app
from tests.support.needs import outside_data


@pytest.mark.slow
async def test_a_real_day_is_processed_and_a_second_run_adds_nothing(processes, database_url):
    day = outside_data("online_retail", "2010-12-01.csv")
    command = ["import", day, "--currency", "GBP", "--process", "--json"]
    counts = {"refused": 7, "complete": 136, "failed": 0}

    first = await processes.run(*command)

    assert json.loads(first.stdout) == counts | {
        "accepted": 136,
        "already_imported": 0,
        "totals": {"GBP": "58960.79"},
    }
    assert first.returncode == 1
    assert "line 143: order C536379: Quantity '-1' must be 1 or more" in first.stderr
    async with app.connect(database_url=database_url) as runtime:
        assert str(await runtime.db.fetchval("SELECT sum(amount) FROM shop.ledger")) == "58960.79"
        # No worker runs any more, so the command itself must have brought the view up to date.
        rows = (await app.rows("order_history", complete=True, limit=500)).items
        assert len(rows) == 136

    again = json.loads((await processes.run(*command)).stdout)
    assert again == counts | {"accepted": 0, "already_imported": 136, "totals": {}}


@pytest.mark.slow
async def test_an_ambiguous_file_waits_for_its_options(processes, tmp_path, database_url):
    text = "Nr;sku;qty;unit price;date\n1;Thé;2;1.250;01/06/2024 12:00\n"
    (tmp_path / "orders.CSV").write_text(text, encoding="cp1252")
    command = ["import", "orders.CSV", "--currency", "EUR", "--column", "reference=Nr"]
    command += ["--encoding", "cp1252", "--timezone", "Europe/Paris", "--decimal", "comma"]

    refused = await processes.run(*command)
    assert refused.returncode == 1
    assert "Line 2" in refused.stderr and "--date-order dmy" in refused.stderr
    assert "Traceback" not in refused.stderr

    done = await processes.run(*command, "--date-order", "dmy", "--priority", "-1")
    assert done.returncode == 0 and "2500.00" in done.stdout
    async with app.connect(database_url=database_url) as runtime:
        (order,) = (await runtime.orders.page()).items
    assert order.priority == -1
    assert (order.status, order.details["placed_at"]) == ("SCHEDULED", "2024-06-01T10:00:00Z")


@pytest.mark.slow
async def test_a_sale_that_another_file_had_too_waits_for_a_choice(processes, tmp_path):
    sale = {"currency": "GBP", "lines": [{"sku": "MUG", "quantity": 1, "unit_price": "9.50"}]}
    for name, sales in (("monday", 1), ("tuesday", 2)):
        (tmp_path / f"{name}.jsonl").write_text(f"{json.dumps(sale)}\n" * sales)
    assert (await processes.run("import", "monday.jsonl")).returncode == 0

    stopped = await processes.run("import", "tuesday.jsonl")
    assert stopped.returncode == 1 and "--repeats add" in stopped.stderr
    added = await processes.run("import", "tuesday.jsonl", "--repeats", "add", "--json")
    assert json.loads(added.stdout)["accepted"] == 2


@pytest.mark.slow
async def test_a_dry_run_shows_how_the_file_is_read_and_needs_no_database(processes, tmp_path):
    (tmp_path / "a.csv").write_text("Order;Item;Qty;Sales\n1;Desk;2;261,96\n2;Lamp;0;5,00\n")
    command = ["import", "a.csv", "--currency", "EUR", "--column", "line_total=Sales", "--dry-run"]
    command += ["--database-url", "not a database"]

    shown = await processes.run(*command)
    assert shown.returncode == 1 and "Refused, line 3" in shown.stderr
    assert ["Sales", "line_total"] in [line.split() for line in shown.stdout.splitlines()]
    assert '"unit_price":"130.98"' in shown.stdout and "Nothing was stored" in shown.stdout

    seen = json.loads((await processes.run(*command, "--json")).stdout)
    assert (seen["accepted"], seen["refused"], seen["totals"]) == (1, 1, {"EUR": "261.96"})


@pytest.mark.slow
async def test_bad_usage_and_unreadable_files_name_their_cause(processes):
    for arguments, code, cause in [
        (["missing.csv"], 1, "No such file"),
        (["orders.pdf"], 1, ".csv"),
        (["orders.csv", "--timezone", "Mars"], 2, "not a time zone"),
    ]:
        done = await processes.run("import", *arguments)
        assert (done.returncode, cause in done.stderr) == (code, True), done.stderr
