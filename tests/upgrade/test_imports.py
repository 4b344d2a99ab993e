"""A file that the previous release imported does not go in again."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.mark.parametrize("release", ["0.1.0"])
async def test_references_that_a_spreadsheet_had_grouped(processes, old, new):
    processes.settings["app"] = "orderloom.shop:app"
    rows = "Order;SKU;Qty;Unit Price\n700 123;A;2;2,50\n700.124;B;1;4,00\n"
    for release, text, counted in [
        (old, rows, '"accepted":2'),
        (new, rows, '"already_imported":2'),
        (new, rows.replace("700 ", "700").replace("700.", "700"), '"already_imported":2'),
    ]:
        (processes.folder / "a.csv").write_text(text)
        printed = await release.run("import", "a.csv", "--currency", "EUR", "--json")
        assert counted in printed.replace(" ", "")
