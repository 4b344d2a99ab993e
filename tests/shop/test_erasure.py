import json

import pytest

from orderloom import ImportFile
from orderloom.importing.submitting import Import
from orderloom.shop import app, checkout, customers
from orderloom.shop.reading.files import read_csv
from tests.shop.carts import cart, line
from tests.support.waiting import eventually

ORDERS = """\
order,sku,qty,unit price,customer id,shipping name,shipping street,shipping city
1,A,1,2.00,leaving,Secret Name,Secret Street,Secret City
2,A,1,2.00,staying,Kept Name,Kept Street,Kept City
"""


@pytest.mark.slow
async def test_an_erased_customer_leaves_the_tables_and_no_import_brings_them_back(
    shop, api, tmp_path
):
    file = ImportFile(tmp_path / "orders.csv", currency="GBP")
    file.path.write_text(ORDERS)
    order_id, _ = (
        await Import(shop.runtime.db, shop.runtime.orders, checkout).submit(read_csv(file))
    ).order_ids
    await shop.run_until_idle()
    await api.put("/api/customers/leaving", json={"name": "Secret", "address": "Secret"})
    await api.post(f"/api/orders/{order_id}/tracking", json={"status": "x", "location": "Secret"})
    await shop.run_until_idle()

    async def everything():
        tables = [await shop.db.fetch(f"TABLE shop.{name}") for name in ("customers", "shipments")]
        views = [(await app.rows(name)).items for name in ("order_history", "order_search")]
        return str([[list(map(dict, rows)) for rows in tables], views, await app.get(order_id)])

    async def forgotten():
        return "Secret" not in await everything()

    assert not await forgotten()
    assert (await api.post("/api/erasures", json={"person": "leaving"})).status_code == 202
    await eventually(forgotten)

    again = await Import(shop.runtime.db, shop.runtime.orders, checkout).submit(read_csv(file))
    await shop.run_until_idle()
    assert (again.accepted, again.already_imported) == (0, 2)
    assert await forgotten() and "Kept Street, Kept City" in await everything()


BY_EMAIL = """\
order,sku,qty,unit price,email,shipping name
1,A,1,2.00,Leaving@example.com,Secret Name
2,A,1,2.00,staying@example.com,Kept Name
"""


async def imported(shop, tmp_path, text):
    file = ImportFile(tmp_path / "orders.csv", currency="GBP")
    file.path.write_text(text)
    tally = await Import(shop.runtime.db, shop.runtime.orders, checkout).submit(read_csv(file))
    await shop.run_until_idle()
    return [(await app.get(each)).details for each in tally.order_ids]


async def erased(api, person, **more):
    answer = await api.post("/api/erasures", json={"person": person, **more})
    assert answer.status_code == 202, answer.text

    async def done():
        return {each["state"] for each in (await api.get("/api/erasures")).json()["items"]} == {
            "done"
        }

    await eventually(done)
    return answer.json()["person"]


async def recorded(shop):
    tables = [await shop.db.fetch(f"TABLE orderloom.{name}") for name in ("erased", "erasures")]
    return str([list(map(dict, rows)) for rows in tables]).lower()


@pytest.mark.slow
async def test_a_customer_known_only_by_email_is_erased_by_it(shop, api, tmp_path):
    leaving, _ = await imported(shop, tmp_path, BY_EMAIL)
    assert await erased(api, " leaving@EXAMPLE.com ") == leaving["customer_id"]
    await erased(api, "not-yet@example.com", even_if_unknown=True)
    assert "example.com" not in await recorded(shop)

    later = BY_EMAIL + "3,A,1,2.00,not-yet@example.com,Secret Too\n"
    details = await imported(shop, tmp_path, later)
    assert [each["ship_to"]["name"] for each in details[:2]] == [None, "Kept Name"]
    rows = (await app.rows("order_history")).items
    assert len(rows) == 3 and "Secret" not in str(rows) and "Kept Name" in str(rows)


@pytest.mark.slow
async def test_an_address_finds_the_id_that_an_imported_file_had_beside_it(shop, api, tmp_path):
    rows = BY_EMAIL.splitlines()
    with_ids = zip(rows, ("customer id", "17", "18"), strict=True)
    await imported(shop, tmp_path, "".join(f"{row},{key}\n" for row, key in with_ids))
    links = "SELECT array_agg(person), string_agg(l::text, '') FROM orderloom.email_links l"
    assert "example" not in (await shop.db.fetchrow(links))[1]

    assert await erased(api, "leaving@example.com") == "17"

    orders = (await api.get("/api/orders")).text
    assert "Secret" not in orders and "Kept Name" in orders
    assert (await shop.db.fetchrow(links))[0] == ["18"]


@pytest.mark.slow
async def test_an_address_erases_the_account_and_the_imported_guest(shop, api, tmp_path):
    await imported(shop, tmp_path, BY_EMAIL)
    on_file = {"name": "Secret", "address": "Secret", "email": "LEAVING@example.com"}
    await api.put("/api/customers/17", json=on_file)
    assert await erased(api, "leaving@example.com") == "17"
    assert await shop.db.fetchval("SELECT email FROM shop.customers") is None
    assert "Secret" not in (await api.get("/api/orders")).text


async def test_what_fits_two_people_or_is_no_bare_address_erases_nobody(shop, api):
    emails = {"17": "shared@example.com", "18": "Shared@example.com", "smith": ""}
    for key, email in emails.items():
        await api.put(f"/api/customers/{key}", json={"name": "A", "address": "B", "email": email})
    refused = await api.post("/api/erasures", json={"person": "shared@example.com"})
    assert refused.status_code == 409 and "17, 18." in refused.text
    for pasted in ("Smith, Ann <shared@example.com>", "mailto:a@example.com", "a@b.c, d@e.f", "@"):
        assert (await api.post("/api/erasures", json={"person": pasted})).status_code == 422
    assert await recorded(shop) == "[[], []]"


@pytest.mark.slow
async def test_an_address_that_is_an_id_is_erased_in_each_spelling(shop, api):
    ship_to = {"name": "Secret", "country": "ZZ"}
    for spelling in ("Id@example.com", "id@Example.com"):
        await checkout.submit(cart(line(), customer_id=spelling, ship_to=ship_to))
    await shop.run_until_idle()
    assert await erased(api, "id@example.com") == "Id@example.com"
    assert "Secret" not in (await api.get("/api/orders")).text


@pytest.mark.slow
async def test_no_later_import_brings_back_one_who_was_on_file(shop, api, tmp_path):
    on_file = {"name": "Secret", "address": "Secret", "email": "leaving@example.com"}
    await api.put("/api/customers/17", json=on_file)
    assert await erased(api, "leaving@example.com") == "17"
    await imported(shop, tmp_path, BY_EMAIL)
    rows = str((await app.rows("order_history")).items)
    assert "Secret" not in rows and "Kept Name" in rows


@pytest.mark.slow
async def test_an_id_that_looks_like_a_name_is_erased_as_the_id(shop, api, tmp_path):
    await imported(shop, tmp_path, "order,sku,qty,price,customer\n1,A,1,2,Acme Ltd\n")
    await api.put("/api/customers/Acme Ltd", json={"name": "Secret", "address": "Secret"})
    assert await erased(api, "Acme Ltd") == "Acme Ltd"
    assert await shop.db.fetchval("SELECT name FROM shop.customers") is None


@pytest.mark.slow
async def test_without_a_finder_an_address_is_an_id_and_its_opaque_id_too(
    shop, api, tmp_path, monkeypatch
):
    monkeypatch.setattr(app, "email_finders", [])
    leaving, _ = await imported(shop, tmp_path, BY_EMAIL)
    await api.put("/api/customers/leaving@example.com", json={"name": "Secret", "address": "B"})
    assert await erased(api, "leaving@example.com") == "leaving@example.com"
    assert await shop.db.fetchval("SELECT name FROM shop.customers") is None
    assert leaving["customer_id"] in await recorded(shop)


@pytest.mark.slow
async def test_the_command_is_not_done_until_each_id_of_the_address_is(processes, database_url):
    async with app.connect(database_url=database_url):
        await checkout.submit(cart(customer_id="eve@example.com"), id="unfinished")
        async with app.transaction() as db:
            await customers.save(db, "17", customers.Customer(email="eve@example.com"))
    done = await processes.run("erase", "eve@example.com", "--wait", "0", "--json")
    report = json.loads(done.stdout)
    assert (report["state"], report["waiting_for"]) == ("waiting", ["unfinished"])
    assert len(report["along_with"]) == 2
