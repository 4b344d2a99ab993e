from orderloom import ImportFile
from orderloom.importing.submitting import Import
from orderloom.shop import app, checkout
from orderloom.shop.reading.files import read_csv
from tests.shop.carts import cart, line
from tests.support.waiting import eventually

ORDERS = """\
order,sku,qty,price,customer id,shipping name,shipping street,shipping city
1,A,1,2.00,leaving,Secret Name,Secret Street,Secret City
2,A,1,2.00,staying,Kept Name,Kept Street,Kept City
"""


async def test_an_erased_customer_leaves_the_tables_and_no_import_brings_them_back(
    shop, api, tmp_path
):
    file = ImportFile(tmp_path / "orders.csv", currency="GBP")
    file.path.write_text(ORDERS)
    order_id, _ = (await Import(shop.runtime, checkout).submit(read_csv(file))).order_ids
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

    again = await Import(shop.runtime, checkout).submit(read_csv(file))
    await shop.run_until_idle()
    assert (again.accepted, again.already_imported) == (0, 2)
    assert await forgotten() and "Kept Street, Kept City" in await everything()


BY_EMAIL = """\
order,sku,qty,price,email,shipping name
1,A,1,2.00,Leaving@example.com,Secret Name
2,A,1,2.00,staying@example.com,Kept Name
"""


async def imported(shop, tmp_path, text):
    file = ImportFile(tmp_path / "orders.csv", currency="GBP")
    file.path.write_text(text)
    tally = await Import(shop.runtime, checkout).submit(read_csv(file))
    await shop.run_until_idle()
    return [(await app.get(each)).details for each in tally.order_ids]


async def erased(api, person):
    answer = await api.post("/api/erasures", json={"person": person})
    assert answer.status_code == 202, answer.text

    async def done():
        return (await api.get(f"/api/erasures/{answer.json()['id']}")).json()["state"] == "done"

    await eventually(done)
    return answer.json()["person"]


async def recorded(shop):
    tables = [await shop.db.fetch(f"TABLE orderloom.{name}") for name in ("erased", "erasures")]
    return str([list(map(dict, rows)) for rows in tables]).lower()


async def test_a_customer_known_only_by_email_is_erased_by_it(shop, api, tmp_path):
    leaving, _ = await imported(shop, tmp_path, BY_EMAIL)
    assert await erased(api, " leaving@EXAMPLE.com ") == leaving["customer_id"]
    await erased(api, "not-yet@example.com")
    assert "example.com" not in await recorded(shop)

    later = BY_EMAIL + "3,A,1,2.00,not-yet@example.com,Secret Too\n"
    details = await imported(shop, tmp_path, later)
    assert [each["ship_to"]["name"] for each in details[:2]] == [None, "Kept Name"]
    rows = (await app.rows("order_history")).items
    assert len(rows) == 3 and "Secret" not in str(rows) and "Kept Name" in str(rows)


async def test_an_address_with_several_ids_is_refused_until_one_is_left(shop, api, tmp_path):
    guest, _ = await imported(shop, tmp_path, BY_EMAIL)
    on_file = {"name": "Secret", "address": "Secret", "email": "LEAVING@example.com"}
    await api.put("/api/customers/17", json=on_file)

    refused = await api.post("/api/erasures", json={"person": "leaving@example.com"})
    assert refused.status_code == 409 and f"17, {guest['customer_id']}." in refused.text
    assert await recorded(shop) == "[[], []]"

    await erased(api, guest["customer_id"])
    assert await erased(api, "leaving@example.com") == "17"
    assert await shop.db.fetchval("SELECT email FROM shop.customers") is None


async def test_an_address_that_is_an_id_is_erased_in_each_spelling(shop, api):
    ship_to = {"name": "Secret", "country": "ZZ"}
    for spelling in ("Id@example.com", "id@Example.com"):
        await checkout.submit(cart(line(), customer_id=spelling, ship_to=ship_to))
    await shop.run_until_idle()
    assert await erased(api, "id@example.com") == "Id@example.com"
    assert "Secret" not in (await api.get("/api/orders")).text


async def test_no_later_import_brings_back_one_who_was_on_file(shop, api, tmp_path):
    on_file = {"name": "Secret", "address": "Secret", "email": "leaving@example.com"}
    await api.put("/api/customers/17", json=on_file)
    assert await erased(api, "Secret Name <leaving@example.com>") == "17"
    assert "secret" not in await recorded(shop)
    await imported(shop, tmp_path, BY_EMAIL)
    rows = str((await app.rows("order_history")).items)
    assert "Secret" not in rows and "Kept Name" in rows


async def test_a_customer_known_only_by_name_is_erased_by_it(shop, api, tmp_path):
    [order] = await imported(shop, tmp_path, "order,sku,qty,price,customer\n1,A,1,2,Secret Name\n")
    assert await erased(api, "secret name") == order["customer_id"]
    assert "secret" not in (await recorded(shop) + (await api.get("/api/orders")).text).lower()
