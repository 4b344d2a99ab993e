from orderloom import ImportFile
from orderloom.importing.submitting import Import
from orderloom.shop import app, checkout
from orderloom.shop.reading.files import read_csv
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
    order_id, _ = (await Import(shop.runtime.orders, checkout).submit(read_csv(file))).order_ids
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

    again = await Import(shop.runtime.orders, checkout).submit(read_csv(file))
    await shop.run_until_idle()
    assert (again.accepted, again.already_imported) == (0, 2)
    assert await forgotten() and "Kept Street, Kept City" in await everything()
