import csv
import io
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orderloom import ImportedOrder, ImportFile, Invalid
from orderloom.shop.reading.files import read_csv, read_json_lines
from tests.support.needs import outside_data

CLEAN = """\
InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
7001,A1,"Mug, blue",6,2024-03-25 08:26:00,2.5,17850.0,Germany
7002,00B2,Thé,1200,2024-03-02 09:00:00,1234.56,00123,France
7001,A1,"Mug, blue",6,2024-03-25 08:27:00,2.5,17850.0,Germany
7003,C3,,1,2024-03-02 09:00:00,0.0,,France
"""
SHOPIFY = """\
Name,Email,Currency,Subtotal,Total,Created at,Lineitem quantity,Lineitem name,Lineitem price,\
Lineitem sku,Shipping Name,Shipping Street,Shipping Zip,Shipping Country,Id
#1001,Buyer@example.com,EUR,25.20,30.10,2024-03-25 10:15:00 +0100,2,Mug,9.50,M,Zoë,Weg 1,'01067,DE,1
#1001,buyer@example.com,,,,,1,Tea,6.20,,,,,,
#1002,buyer@example.com,USD,6.20,5.20,2024-03-26 10:15:00 -0500,1,Tea,6.20,,,,,,2
"""
SHORT = "order,sku,qty,unit price"


def resaved(separator=",", change=lambda column, text: text, **dialect):
    header, *rows = csv.reader(CLEAN.splitlines())
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **dialect)
    writer.writerows([header, *(map(change, header, row) for row in rows)])
    return text.getvalue()


def in_german(column, text):
    if column == "UnitPrice":
        return f"{Decimal(text):,.2f}\xa0£".translate(str.maketrans(",.", ".,"))
    if column == "InvoiceDate":
        return f"{text[8:10]}.{text[5:7]}.{text[:4]} {text[11:16]}"
    return {"1200": "1.200", "17850.0": "17850"}.get(text, text)


def test_rows_are_grouped_by_reference_wherever_they_stand(read):
    carts, refusals = read(CLEAN)

    assert refusals == []
    assert [(key, cart.customer_id, str(cart.total)) for key, cart in carts.items()] == [
        ("7001", "17850", "30.00"),
        ("7002", "00123", "1481472.00"),
        ("7003", None, "0.00"),
    ]
    assert [line.name for line in carts["7001"].lines] == ["Mug, blue"] * 2
    assert carts["7001"].placed_at.isoformat() == "2024-03-25T08:26:00+00:00"
    assert carts["7002"].lines[0].sku == "00B2"


@pytest.mark.parametrize(
    "text",
    [
        resaved(";", in_german),
        resaved("\t"),
        resaved("|", lineterminator="\r"),
        resaved(quoting=csv.QUOTE_ALL).replace('","', '", "'),
        "\ufeff" + resaved(quoting=csv.QUOTE_ALL),
        "sep=;\n" + resaved(";"),
        'Sales, "March\n,,,\n\n' + CLEAN.replace("\n", "\n\n,,,,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("InvoiceNo", " INVOICE_NO ").replace("UnitPrice", "unit price (£)"),
        CLEAN.replace("InvoiceNo", "Invoice").replace("UnitP", "Unit P").replace("rID", "r ID"),
        CLEAN.replace("Thé", "The\u0301").replace("Mug, ", "Mug,\xa0"),
        CLEAN.replace("00123", '"=""00123"""').replace(",,France", ",NULL,France"),
        CLEAN + CLEAN.splitlines()[0] + "\nTotal,9,,1213,,1239.56,,\nExported on Monday\n",
        CLEAN.replace("Country\n", "Country\n,,,pieces,,GBP,,\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, text):
    def as_stored(carts, refusals):
        return [cart.model_dump_json() for cart in carts.values()], refusals

    assert as_stored(*read(text)) == as_stored(*read(CLEAN))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_asks_to_be_named(read, encoding):
    with pytest.raises(Invalid, match=f"--encoding {encoding}"):
        read(CLEAN, saved_as=encoding)
    assert read(CLEAN, saved_as=encoding, encoding=encoding) == read(CLEAN)


def test_a_shopify_export(read):
    carts, refusals = read(SHOPIFY, currency=None)
    first, second = carts.values()

    assert refusals == []
    assert (first.reference, first.currency, str(first.adjustment)) == ("#1001", "EUR", "4.90")
    assert (str(first.total), str(second.total), second.currency) == ("30.10", "5.20", "USD")
    assert (first.ship_to.name, first.ship_to.full_address) == ("Zoë", "Weg 1, 01067")
    assert first.placed_at.isoformat() == "2024-03-25T09:15:00+00:00"
    assert set(read.known_by.values()) == {"buyer@example.com"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,B,-1,2.00,", "qty '-1' must be 1 or more"),
        ("1,B,1.5,2.00,", "qty '1.5' is not a whole number"),
        ("1,B,,2.00,", "qty is empty"),
        ("1,B,1,-2.00,", "price '-2.00' must be 0 or more"),
        ("1,B,1,#REF!,", "price '#REF!' is not a number"),
        ("1,B,1,€2.00,", "is not an amount in GBP"),
        ("1,B,1,10p,", "is not an amount in GBP"),
        ("1,B,1,1E+99,", "is too large"),
        ("1,,1,2.00,", "a sku or a name"),
        ("1,5.01235E+12,1,2.00,", "lost digits"),
        ("1,B,1,2,50,", "6 cells and the header 5"),
        pytest.param(f"1,{'B' * 200_000},1,2.00,", "at most 128 characters", id="long cell"),
        ("1,B,1,2.00,other", "customer differs from the one on line 2"),
    ],
)
def test_a_bad_line_refuses_its_whole_order_and_no_other(read, row, cause):
    carts, refusals = read(f'{SHORT},customer\n1,A,1,2.00,c\n2,"A\nA",1,2.00,c\n{row}\n')

    assert list(carts) == ["2"]
    assert len(refusals) == 1 and refusals[0].startswith("5: order 1: ") and cause in refusals[0]


def test_an_order_is_dated_at_its_import_only_in_a_file_without_dates(read):
    carts, refusals = read(f"{SHORT},date\n1,A,1,2,\n2,A,1,2,2024-03-14\n2,B,1,2,\n")
    assert (list(carts), refusals) == (["2"], ["2: order 1: date is empty"])
    assert list(read(f"{SHORT},date\n1,A,1,2,\n")[0]) == ["1"]
    assert "placed at the time of its import" in read.notes[-1]


def test_a_time_that_came_twice_refuses_its_order_in_json_lines_too(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"placed_at": "2024-10-27T01:30"}\n{"placed_at": "2024-10-27T00:30"}')
    refused, order = read_json_lines(ImportFile(path, timezone=ZoneInfo("Europe/London")))
    assert "placed_at came twice" in refused.cause
    assert order.details == {"placed_at": "2024-10-27T00:30:00+01:00"}


def test_a_total_in_another_currency_is_not_taken_for_the_orders(read):
    assert "Order Total (USD)" in read(f"{SHORT},Order Total (USD)\n1,A,1,2,2.60\n")[1][0]
    assert read(f"{SHORT},Order Currency\n1,A,1,2,JPY\n")[0]["1"].currency == "JPY"


def test_a_file_cut_short_loses_only_its_last_order(read):
    carts, refusals = read(CLEAN[: CLEAN.index(".56")])
    assert (list(carts), refusals) == (
        ["7001"],
        ["3: order 7002: the file ends in the middle of this row"],
    )


def test_unquoted_decimal_commas_are_not_read_as_whole_prices(read):
    carts, refusals = read(f"{SHORT},notes\n1,A,1,2,50,\n2,A,1,3,75,\n")
    assert not carts and all("put quotes around" in each for each in refusals)
    assert read(f"{SHORT}\n1,A,1,2,\n")[0]["1"].total == 2


def test_an_endless_order_is_refused_and_the_next_goes_in(read):
    carts, refusals = read(f"{SHORT}\n" + "1,A,1,2\n" * 10_001 + "2,A,1,2\n")
    assert list(carts) == ["2"] and "512 KiB" in refusals[0]


def test_a_name_or_an_email_never_becomes_an_id(read):
    carts, _ = read(f"{SHORT},customer\n1,A,1,2,Test Buyer\n2,A,1,2,a@example.com\n3,A,1,2,C 7\n")
    assert [cart.customer_id for cart in carts.values()] == [None, None, "C 7"]
    assert list(read.known_by.values()) == ["Test Buyer", "a@example.com", None]
    assert carts["1"].ship_to.name == "Test Buyer"


def test_an_order_does_not_go_in_without_a_line_that_lost_its_reference(read):
    carts, refusals = read(f"{SHORT},customer\n1,A,1,2.00,c\n,B,1,3.00,c\n2,C,1,4.00,d\n")
    assert (list(carts), refusals) == (["2"], ["3: order 1: order is empty"])


def test_rows_under_merged_cells_belong_to_the_order_above(read):
    carts, refusals = read(f"{SHORT},customer\n1,A,1,2.00,c\n,B,1,3.00,\n,C,1,4.00,d\n")
    assert (carts["1"].total, refusals) == (5, ["4: order is empty"])


@pytest.mark.parametrize("written", ["700 123", "700\u202f123", "700'123", "700.123", "700,123"])
def test_an_invoice_number_that_a_spreadsheet_has_grouped_is_the_same_order(read, written):
    carts, _ = read(f'{SHORT}\n700123,A,1,2\n"{written}",B,1,3\n700 12,C,1,4\n')
    assert {key: cart.total for key, cart in carts.items()} == {"700123": 5, "700 12": 4}


def test_an_order_that_was_called_off_is_refused_unless_it_is_asked_for(read):
    text = f"{SHORT},Status\n1,A,1,2,Cancelled\n2,A,1,2,Shipped\n"
    carts, refusals = read(text)
    assert list(carts) == ["2"] and "--column status=" in refusals[0]
    assert list(read(text, columns={"status": ""})[0]) == ["1", "2"]


@pytest.mark.parametrize(
    ("price", "given", "currency"),
    [
        ("US $5", None, "USD"),
        ("AU $5.00", None, "AUD"),
        ("C $5", "CAD", "CAD"),
        ("R$ 5", None, "BRL"),
    ],
)
def test_a_dollar_with_its_country(read, price, given, currency):
    cart = read(f"{SHORT}\n1,A,1,{price}\n", currency=given)[0]["1"]
    assert (cart.total, cart.currency) == (5, currency)
    assert "not an amount in NZD" in read(f"{SHORT}\n1,A,1,{price}\n", currency="NZD")[1][0]


def test_a_sign_names_the_currency_unless_many_share_it(read):
    assert read(f"{SHORT}\n1,A,1,€2.00\n", currency=None)[0]["1"].currency == "EUR"
    assert read(f"{SHORT} (CHF)\n1,A,1,2.00\n", currency=None)[0]["1"].currency == "CHF"
    assert read(f"{SHORT}\n1,A,1,$2.00\n", currency="cad")[0]["1"].currency == "CAD"
    with pytest.raises(Invalid, match="--currency"):
        read(f"{SHORT}\n1,A,1,$2.00\n", currency=None)


PIECES = [*"0159.,-+/: ()'£eETZ\0²٣", "2024", "12", "Dec", "pm", "999999999999", "E+99", "0001"]
CELLS = st.one_of(st.just("1"), st.lists(st.sampled_from(PIECES), max_size=8).map("".join))


@given(st.lists(st.lists(CELLS, min_size=7, max_size=7), min_size=1, max_size=4))
def test_any_cells_give_orders_or_a_cause_and_never_a_crash(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    header = ["order", "sku", "qty", "price", "total", "date", "customer"]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    try:
        found = list(read_csv(ImportFile(path, currency="GBP")))
    except Invalid as error:
        assert any(each in str(error) for each in ("--decimal", "--date-order", "--column"))
    else:
        assert all(e.details.total >= 0 if isinstance(e, ImportedOrder) else e.cause for e in found)


@pytest.mark.parametrize("cells", ["0,0", "0.0,£0.00", "0,"])
def test_none_of_an_item_at_no_price_is_left_out_and_reported(read, cells):
    carts, refusals = read(f"{SHORT}\n1,A,2,1.50\n1,B,{cells}\n2,B,{cells}\n3,A,0,1.50\n")
    assert [(key, len(cart.lines), cart.total) for key, cart in carts.items()] == [("1", 1, 3)]
    assert [each[:2] for each in refusals] == ["4:", "5:"]
    assert read.notes[-1] == "Line 3 was left out: its quantity and its price are 0"


def test_headers_that_are_all_unknown_are_listed_and_an_order_is_not(read):
    with pytest.raises(Invalid, match=r"Its headers are Auftrag, Artikel, Menge, Preis\."):
        read("Bericht\nAuftrag;Artikel;Menge;Preis\n1;A;2;2,50\n")
    with pytest.raises(Invalid, match="has no line of headers") as refused:
        read("1,Ada Lovelace,2,2.50\n")
    assert "Ada" not in str(refused.value)


def test_unknown_headers_are_named_by_option(read):
    text = "Auftrag;Artikel;Menge;Preis;Rabatt\n1;A;2;2,50;0\n"
    with pytest.raises(Invalid, match="--column quantity=HEADER"):
        read(text)
    notes = []
    columns = {"reference": "Auftrag", "sku": "artikel", "quantity": "Menge", "unit_price": "Preis"}
    assert read(text, columns=columns, note=notes.append)[0]["1"].total == 5
    assert notes[0] == "Columns not used: Rabatt"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("order,sku,qty,price (cents)\n1,A,1,200\n", {}, "no column for the price"),
        (f"{SHORT},unit price\n1,A,1,2,3\n", {}, "Two columns are headed 'unit price'"),
        (f'{SHORT}\n1,"A,1,2\n2,B,1,2\n', {}, "Line 2: a quoted cell"),
        (f"{SHORT}\n1,A,1,2\n2,A,1,1.234\n", {}, "Line 3.*--decimal"),
        (f"{SHORT},date\n1,A,1,2,1/2/2024\n", {}, "Line 2.*--date-order"),
        (CLEAN, {"currency": "pounds"}, "ISO 4217"),
        (CLEAN, {"encoding": "hex"}, "not a text encoding"),
        (CLEAN, {"columns": {"colour": "Country"}}, "no field is named 'colour'"),
        (CLEAN, {"columns": {"sku": "Code"}}, "no header 'Code'"),
    ],
)
def test_a_fault_of_the_whole_file_comes_before_any_order(tmp_path, text, options, message):
    path = tmp_path / "orders.csv"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(Invalid, match=message):
        next(read_csv(ImportFile(path, **{"currency": "GBP"} | options)))


@pytest.mark.parametrize(
    ("day", "accepted", "refused", "lines", "guests", "total"),
    [
        ("2010-12-01", 136, 7, 3081, 15, "58960.79"),
        ("2011-04-15", 56, 1, 1480, 15, "28334.12"),
        ("2011-10-31", 75, 34, 3373, 12, "57369.15"),
    ],
)
def test_real_days_of_a_wholesaler(read, day, accepted, refused, lines, guests, total):
    carts, refusals = read(outside_data("online_retail", f"{day}.csv").read_text(encoding="utf-8"))

    assert (len(carts), len(refusals)) == (accepted, refused)
    assert sum(len(cart.lines) for cart in carts.values()) == lines
    assert sum(cart.customer_id is None for cart in carts.values()) == guests
    assert str(sum(cart.total for cart in carts.values())) == total


def test_northwind_order_lines(read):
    text = outside_data("northwind", "order_details.csv").read_text(encoding="utf-8")
    carts, refusals = read(text, currency="USD", columns={"discount": ""})

    assert (len(carts), refusals) == (830, [])
    assert str(sum(cart.total for cart in carts.values())) == "1354458.59"
