import json
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from orderloom import App, ImportedOrder, ImportFile, Invalid, shop
from orderloom.importing.submitting import Import
from tests.shop.carts import cart, line

HEADER = "order,sku,qty,unit price\n"


class Ticket(BaseModel):
    seat: str
    code: UUID = Field(default_factory=uuid4)


tickets = App()


@tickets.flow("ticket", details=Ticket).step
async def issue(ctx): ...


@pytest.fixture
def import_into(tmp_path, database_url):
    """Gives the counts of accepted, already imported and refused orders, and keeps the rest."""

    async def run(app, name, text, origin="", repeats=None):
        file = ImportFile(tmp_path / name, currency="GBP")
        file.path.write_text(text, encoding="utf-8")
        read = app.importers.get(file.path.suffix, ImportFile.json_lines)
        run.refusals, run.notes = [], []
        async with app.connect(database_url=database_url) as runtime:
            run.tally = await Import(
                runtime.db,
                runtime.orders,
                app.flows.newest(),
                path=name,
                origin=origin,
                repeats=repeats,
                note=run.notes.append,
                on_refusal=run.refusals.append,
            ).submit(read(file))
        return run.tally.accepted, run.tally.already_imported, run.tally.refused

    return run


async def test_ids_from_personal_values_follow_from_a_secret_of_the_database(new_database):
    async def ids_in(url, email):
        found = [ImportedOrder(cart(), None, 1, opaque={"customer_id": email})]
        found.append(ImportedOrder(cart(ship_to={"name": "Zoë"}), None, 2))
        async with shop.app.connect(database_url=url) as runtime:
            known, keyless = (
                await Import(runtime.db, runtime.orders, shop.checkout).submit(found)
            ).order_ids
            return (await shop.app.get(known)).details["customer_id"], keyless

    one, other = await new_database(), await new_database()
    ids = await ids_in(one, "zoë@example.com")
    assert await ids_in(one, "ZOE\u0308@example.com") == ids
    assert not set(await ids_in(other, "zoë@example.com")) & set(ids)


async def test_an_empty_email_is_a_guest(database_url):
    found = [
        ImportedOrder(cart(), f"{n}", n, opaque={"customer_id": email})
        for n, email in enumerate(["", " ", None])
    ]
    async with shop.app.connect(database_url=database_url) as runtime:
        order_ids = (
            await Import(runtime.db, runtime.orders, shop.checkout).submit(found)
        ).order_ids
        customers = [(await shop.app.get(each)).details["customer_id"] for each in order_ids]
    assert customers == [None] * 3


async def test_a_price_that_is_a_long_json_number_keeps_its_digits(import_into):
    text = json.dumps(cart(line(unit_price="PRICE"))).replace('"PRICE"', "1.004999999999999999")
    assert await import_into(shop.app, "a.jsonl", text) == (1, 0, 0)
    assert import_into.tally.totals == {"GBP": Decimal("1.00")}


async def test_a_file_saved_again_or_sorted_adds_nothing(import_into):
    rows = "1,A,1,2.5\n1,B,2,40.0\n2,A,1,2.5\n"
    assert await import_into(shop.app, "a.csv", HEADER + rows) == (2, 0, 0)
    assert import_into.tally.totals == {"GBP": Decimal("85.00")}

    resaved = "Order;SKU;Qty;Unit Price\r\n2;A;1;2,50\r\n1;B;2;40\r\n1;A;1;2,50\r\n3;C;1;1\r\n"
    assert await import_into(shop.app, "b.csv", resaved) == (1, 2, 0)
    assert import_into.tally.totals == {"GBP": Decimal("1.00")}


async def test_a_known_reference_with_other_contents_is_refused(import_into):
    await import_into(shop.app, "a.csv", HEADER + "1,A,1,2.50\n")

    assert await import_into(shop.app, "b.csv", HEADER + "1,A,2,2.50\n") == (0, 0, 1)
    assert "other contents" in import_into.refusals[0].cause
    assert await import_into(shop.app, "b.csv", HEADER + "1,A,2,2.50\n", "outlet") == (1, 0, 0)


async def test_a_cart_is_known_by_its_reference_in_any_kind_of_file(import_into):
    await import_into(shop.app, "a.csv", HEADER + "1,MUG,1,9.50\n")
    carts = [cart(reference="1"), cart(reference="2"), cart(line("JAR"), reference="2")]

    assert await import_into(shop.app, "a.jsonl", "\n".join(map(json.dumps, carts))) == (1, 1, 1)


async def test_equal_lines_are_separate_orders_and_still_go_in_once(import_into):
    twice = '{"seat": "any"}\n' * 2
    assert await import_into(tickets, "a.jsonl", twice) == (2, 0, 0)
    assert await import_into(tickets, "a.jsonl", "\ufeff" + twice.replace(" ", "")) == (0, 2, 0)
    grown = '{"seat": "A1"}\n\n' + twice * 2
    assert await import_into(tickets, "c.jsonl", grown, repeats="skip") == (3, 2, 0)
    assert import_into.tally.totals == {}


def seats(*names):
    return "".join(json.dumps({"seat": name}) + "\n" for name in names)


@pytest.mark.parametrize(
    "later", [("any", "A"), ("B", "any"), ("A", "any", "B"), ("A", "any", "any"), ("any",)]
)
async def test_an_equal_order_in_another_file_stops_the_import(import_into, later):
    await import_into(tickets, "monday.jsonl", seats("any", "A"))
    with pytest.raises(Invalid, match=r"--repeats skip .* --repeats add"):
        await import_into(tickets, "tuesday.jsonl", seats(*later))

    count = len(later)
    assert await import_into(tickets, "b.jsonl", seats(*later), repeats="add") == (count, 0, 0)
    for repeats in (None, "add"):
        again = await import_into(tickets, "b.jsonl", seats(*later[::-1]), repeats=repeats)
        assert again == (0, count, 0) and "imported before" in import_into.notes[0]


async def test_a_mended_file_adds_only_what_was_refused(import_into):
    await import_into(tickets, "monday.jsonl", seats("any"))
    assert await import_into(tickets, "a.jsonl", seats("any", 1, 2), repeats="add") == (1, 0, 2)
    assert await import_into(tickets, "a.jsonl", seats("any", "1", 2)) == (1, 1, 1)
    assert await import_into(tickets, "a.jsonl", seats("any", "1", "2")) == (1, 2, 0)
    assert "mended" in import_into.notes[0]


async def test_another_file_is_not_taken_for_a_mended_one(import_into):
    await import_into(tickets, "monday.jsonl", seats("any", 1))
    with pytest.raises(Invalid, match="--repeats add"):
        await import_into(tickets, "tuesday.jsonl", seats("any", "B"))


async def test_a_renamed_file_is_known_by_its_keys(import_into):
    text = "\n".join(map(json.dumps, [cart(reference="1"), cart()]))
    assert await import_into(shop.app, "a.jsonl", text) == (2, 0, 0)
    assert await import_into(shop.app, "b.jsonl", text) == (0, 2, 0)


@pytest.mark.parametrize(
    ("stored", "written"),
    [("700 123", "700 123"), ("700.123", "700123"), ("7,00,123", '"7,00,123"')],
)
async def test_an_order_that_is_stored_under_a_grouped_number_is_not_added_again(
    import_into, stored, written
):
    await import_into(shop.app, "a.jsonl", json.dumps(cart(reference=stored)))
    assert await import_into(shop.app, "a.csv", f"{HEADER}{written},MUG,1,9.50\n") == (0, 1, 0)
    assert await import_into(shop.app, "a.csv", f"{HEADER}{written},MUG,2,9.50\n") == (0, 0, 1)


async def test_a_file_that_was_imported_without_a_record_is_asked_about(import_into, database_url):
    await import_into(tickets, "a.jsonl", seats("any", "any", "A"))
    async with tickets.connect(database_url=database_url) as runtime:
        await runtime.db.execute("TRUNCATE orderloom.imported_files CASCADE")

    with pytest.raises(Invalid, match="the first on line 2"):
        await import_into(tickets, "b.jsonl", seats("B", "any"))
    again = seats("any", "A", "any")
    with pytest.raises(Invalid, match="--repeats skip"):
        await import_into(tickets, "a.jsonl", again)
    assert await import_into(tickets, "a.jsonl", again, repeats="skip") == (0, 3, 0)
    assert await import_into(tickets, "a.jsonl", again) == (0, 3, 0)
    assert "imported before" in import_into.notes[0]


async def test_bad_lines_are_refused_by_number_and_the_others_go_in(import_into):
    bad = ["{", "[1]", '{"seat": 1}', '{"seat": "\\u0000"}', json.dumps({"seat": "x" * 600_000})]
    text = "\n".join(['{"seat": "A\u2028B"}', *bad, "[" * 100_000, '{"seat": "A2"}'])

    assert await import_into(tickets, "a.jsonl", text) == (2, 0, 6)
    causes = ["not valid JSON", "one JSON object", "seat", "NUL", "512 KiB", "nested"]
    for number, (refusal, cause) in enumerate(zip(import_into.refusals, causes, strict=True), 2):
        assert refusal.line == number and cause in refusal.cause


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b'{"seat": "A"}\n' * 5000 + b'{"seat": "\xe9"}', "--encoding"),
        (b'[\n{"seat": "A"}\n]', "one JSON array"),
        (b"x" * 9_000_000, "8 MiB"),
    ],
    ids=["encoding", "array", "endless line"],
)
def test_a_fault_of_the_whole_file_comes_before_any_order(tmp_path, contents, message):
    (tmp_path / "a.jsonl").write_bytes(contents)
    with pytest.raises(Invalid, match=message):
        next(ImportFile(tmp_path / "a.jsonl").json_lines())
