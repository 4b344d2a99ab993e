import pytest

from orderloom import Invalid

PRICED = "order,sku,qty,unit price"


def totals(found):
    carts, refusals = found
    assert not refusals
    return [str(cart.total) for cart in carts.values()]


def with_column(header, first, second):
    """One order, whose lines come to 4.00 and 3.00."""
    return f"{PRICED},{header}\n1,A,2,2.00,{first}\n1,B,1,3.00,{second}\n"


@pytest.mark.parametrize(
    ("header", "cells", "field", "total"),
    [
        ("Total", ("9.00", "9.00"), "total", "9.00"),
        ("Amount", ("4.80", "3.60"), "line_total", "8.40"),
        ("Shipping", ("5", "5"), "shipping", "12.00"),
        ("Shipping", ("5", "5"), "line_shipping", "17.00"),
        ("DeliveryFee", ("", "5"), "shipping", "12.00"),
        ("Total Discount", ("-1.00", "0"), "discount", "6.00"),
        ("Rabatt", ("1.00", "0.50"), "line_discount", "5.50"),
        ("Discount", ("0.25", "10%"), "discount_rate", "5.70"),
        ("Discount %", ("25", "1"), "discount_rate", "5.97"),
        ("VAT", ("0.80", "0.60"), "line_tax", "8.40"),
        ("Tax on shipping", ("0.80", ""), "tax", "7.80"),
        ("Shipping Method Cost", ("5", "5"), "shipping", "12.00"),
        ("P&P", ("5", "5"), "shipping", "12.00"),
        ("Frais de port", ("5", "5"), "shipping", "12.00"),
        ("% Off", ("25", "0"), "discount_rate", "6.00"),
        ("Sold", ("14/03/99", "14/03/99"), "placed_at", "7.00"),
        ("Created UTC", ("1710400000", "1710400000"), "placed_at", "7.00"),
        ("Sold on", ("2024-03-14", "2024-03-14"), "placed_at", "7.00"),
        ("Wann", ("14.03.2024", "14.03.2024"), "placed_at", "7.00"),
    ],
)
def test_a_column_that_would_go_unread_stops_the_import_until_it_is_named(
    read, header, cells, field, total
):
    text = with_column(header, *cells)
    with pytest.raises(Invalid, match=f"would go unread.*--column '?{field}={header}"):
        read(text)
    assert totals(read(text, columns={field: header})) == [total]
    assert totals(read(text, columns={field.replace("line_total", "total"): ""})) == ["7.00"]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Total", ("4.00", "3.00")),
        ("Total", ("7.00", "")),
        ("Shipping", ("0.00", "")),
        ("Shipping Phone", ("5550100", "5550100")),
        ("Shipping", ("Express", "Express")),
        ("Coupon", ("SAVE10", "")),
        ("Total Weight", ("12", "12")),
        ("Quantity Shipped", ("2", "1")),
        ("Shipping Address Line 2", ("12", "12")),
        ("Store", ("45000", "45000")),
    ],
)
def test_a_column_that_would_change_nothing_is_no_question(read, header, cells):
    assert totals(read(with_column(header, *cells))) == ["7.00"]


def test_a_stated_total_settles_what_it_includes(read):
    assert totals(read(with_column("Shipping,Tax,Order Total", "5,1,13", ",,"))) == ["13.00"]
    assert totals(read(with_column("Discount,Line Total", "0.5,2", "0,3"))) == ["5.00"]
    with pytest.raises(Invalid, match="--column discount=Discount"):
        read(with_column("Discount,Line Total", "0.5,4", "0,3"))
    with pytest.raises(Invalid, match="--column shipping=Shipping"):
        read(with_column("Shipping,Line Total", "5,4", ",3"))


@pytest.mark.parametrize("header", ["item_price", "Price"])
def test_a_price_that_may_be_the_lines_is_asked_about(read, header):
    text = f"order,item,qty,{header}\n1,Tea,1,2.00\n2,Tea,3,6.00\n"
    with pytest.raises(Invalid, match=f"Line 3.*unit_price={header}.*line_total={header}"):
        read(text)
    assert totals(read(text, columns={"line_total": header})) == ["2.00", "6.00"]
    assert totals(read(text, columns={"unit_price": header})) == ["2.00", "18.00"]


@pytest.mark.parametrize("name", ["Price", "Item Price", "Price (GBP)"])
def test_only_another_column_or_quantities_of_one_settle_a_price(read, name):
    header = f"order,item,qty,{name}"
    assert totals(read(f"{header}\n1,Tea,1,2.00\n")) == ["2.00"]
    assert totals(read(f"{header},Total\n1,Tea,3,2.00,6.00\n")) == ["6.00"]
    assert totals(read(f"{header},Line Total\n1,Tea,3,2.00,5.40\n")) == ["5.40"]
    for unsettled in [
        f"{header}\n1,Tea,3,6.00\n2,Jam,4,10.00\n",
        f"{header}\n1,Tea,3,2.00\n2,Tea,4,2.00\n",
        f"{header},Order Total\n1,Tea,3,6.00,6.00\n",
        # Each has the line's total, and an order that adds up by chance.
        f"{header},Order Total\n1,Tea,2,6.00,12.00\n1,Jam,2,6.00,12.00\n",
        f"{header},Order Total\n1,Tea,2,5.00,10.00\n2,Jam,3,9.00,14.00\n",
    ]:
        with pytest.raises(Invalid, match="for one item or for the whole line"):
            read(unsettled)


def test_a_price_that_is_the_lines_total_before_tax_is_asked_about(read):
    with pytest.raises(Invalid, match="for one item or for the whole line"):
        read("order,item,qty,Price,Line Total\n1,Tea,3,6.00,7.20\n")


def test_a_file_with_only_line_totals(read):
    carts, _ = read("order,item,qty,Line Total\n1,Tea,3,10.00\n2,Tea,8,1.00\n")
    assert [(str(c.lines[0].unit_price), str(c.total)) for c in carts.values()] == [
        ("3.33", "10.00"),
        ("0.125", "1.00"),
    ]
    with pytest.raises(Invalid, match=r"unit_price=Sales if .* line_total=Sales if"):
        read("order,item,qty,Sales\n1,Tea,3,10.00\n")


@pytest.mark.parametrize(
    ("cells", "columns", "total"),
    [
        ("27,0.1,0", {"discount_rate": "Off"}, "27.00"),
        ("30,0.1,0", {"discount_rate": "Off"}, "27.00"),
        ("27,3,0", {"line_discount": "Off"}, "27.00"),
        ("36,0,6", {"line_tax": "VAT"}, "36.00"),
        ("27,3,5", {"line_discount": "Off", "line_tax": "VAT"}, "32.00"),
        ("32,3,5", {"line_discount": "Off", "line_tax": "VAT"}, "32.00"),
    ],
)
def test_what_a_lines_total_includes_is_not_counted_twice(read, cells, columns, total):
    text = f"{PRICED},Line Total,Off,VAT\n1,A,3,10,{cells}\n"
    assert totals(read(text, columns=columns)) == [total]


def test_a_fraction_under_a_percent_sign_may_be_either(read):
    carts, [refusal] = read(with_column("Off %", "0.1", "0"), columns={"discount_rate": "Off %"})
    assert not carts and "may be 0.1% or 10%" in refusal


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Adjustment,Shipping", ("0,5", "0,5")),
        ("Discount", ("10% off", "")),
        ("Sale Price", ("2.00", "2.50")),
    ],
)
def test_other_amounts_that_would_go_unread(read, header, cells):
    with pytest.raises(Invalid, match="would go unread"):
        read(with_column(header, *cells))


def test_all_questions_are_asked_at_once(read):
    with pytest.raises(Invalid) as asked:
        read("order,item,qty,item price,postage\n1,Tea,3,2.00,4.00\n", currency=None)
    assert len(str(asked.value).splitlines()) == 3
