"""Which column of a file holds which field."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orderloom import Invalid
from orderloom.shop.reading.signs import is_sign

# The headers of each field, as `plain` spells them, the most telling first.
_USUAL = {
    "reference": "reference orderreference orderref ordernumber orderno ordernr ordernum orderid "
    "invoiceno invoicenumber invoicenr invoiceid invoice order ref",
    "sku": "sku stockcode productsku itemsku productcode itemcode productid itemid itemnumber "
    "itemno articlenumber partnumber",
    "name": "productname itemname description productdescription itemdescription producttitle "
    "product item title name",
    "quantity": "quantity qty quantityordered orderquantity orderqty itemquantity units",
    "unit_price": "unitprice priceeach priceperunit itemprice productprice price",
    "line_total": "linetotal lineamount itemtotal extendedprice",
    "total": "ordertotal invoicetotal grandtotal totalorder orderamount",
    "adjustment": "adjustment",
    "currency": "currency currencycode",
    "placed_at": "placedat orderdate invoicedate orderedat createdat orderdatetime datetime "
    "timestamp date",
    "time": "ordertime invoicetime time",
    "customer_id": "customerid customernumber customerno customernr customercode clientid customer",
    "email": "email customeremail emailaddress",
    "payment_method": "paymentmethod",
    "ship_to.name": "shiptoname shippingname shipname recipient recipientname customername",
    "ship_to.address": "shiptoaddress shippingaddress shippingstreet shipaddress deliveryaddress "
    "address street",
    "ship_to.city": "shiptocity shippingcity shipcity city",
    "ship_to.region": "shiptoregion shippingprovince shippingstate shipregion province",
    "ship_to.postcode": "shiptopostcode shippingzip shippingpostcode shippostalcode postcode "
    "postalcode zipcode zip",
    "ship_to.country": "shiptocountry shippingcountry shipcountry country countrycode",
    # Files use these for a line's total and for an order's alike.
    "some_total": "total totalprice totalamount",
}
_SHOPIFY = _USUAL | {
    "reference": f"name {_USUAL['reference']}",
    "sku": "lineitemsku",
    "name": "lineitemname",
    "quantity": "lineitemquantity",
    "unit_price": "lineitemprice",
    "total": "total",
}
FIELDS = [name for name in _USUAL if name != "some_total"]
_NEEDED = (("reference",), ("quantity",), ("unit_price",), ("sku", "name"))
_LAST_WORD = re.compile(r"(.+?)[\s_(\[]+([^\s_()\[\]]+)[)\]]?")


@dataclass(frozen=True)
class Columns:
    headers: Sequence[str]
    places: dict[str, int]
    """Each field's place in a row."""
    absent: list[str]
    """Headers that the user named and the row lacks."""

    @classmethod
    def match(cls, headers: Sequence[str], chosen: Mapping[str, str]) -> "Columns":
        """`chosen` maps fields to headers on the user's word; an empty header drops the field."""
        exact = [header.strip() for header in headers]
        simple = [plain(split_sign(header)[0]) for header in exact]
        places, absent = {}, []
        for name, header in chosen.items():
            if header and header in exact:
                places[name] = exact.index(header)
            elif plain(header) and plain(header) in simple:
                places[name] = simple.index(plain(header))
            elif header:
                absent.append(header)
        settled = {*chosen, *(["some_total"] if chosen.keys() & {"total", "line_total"} else [])}
        for name, known in (_SHOPIFY if "lineitemquantity" in simple else _USUAL).items():
            found = (simple.index(each) for each in known.split() if each in simple)
            free = [place for place in found if place not in places.values()]
            if free and name not in settled:
                places[name] = free[0]
        return cls(exact, places, absent)

    @property
    def missing(self) -> list[str]:
        return [either[0] for either in _NEEDED if not self.places.keys() & either]

    @property
    def unused(self) -> list[str]:
        used = self.places.values()
        return [header for place, header in enumerate(self.headers) if header and place not in used]

    def header_of(self, name: str) -> str:
        return self.headers[self.places[name]] if name in self.places else name

    def check_distinct(self) -> None:
        for name in self.places:
            if self.headers.count(header := self.header_of(name)) > 1:
                raise Invalid(
                    f"Two columns are headed {header!r}. Rename the one that is not {name}."
                )


def check_fields(chosen: Mapping[str, str]) -> None:
    if unknown := chosen.keys() - FIELDS:
        raise Invalid(
            f"--column: no field is named {min(unknown)!r}. There are {', '.join(FIELDS)}."
        )


def split_sign(header: str) -> tuple[str, str]:
    """`Price (EUR)` is a price, and says in what. `Price (cents)` stays as it is."""
    found = _LAST_WORD.fullmatch(header)
    if found and re.search("price|total", found[1], re.IGNORECASE) and is_sign(found[2]):
        return found[1], found[2]
    return header, ""


def plain(text: str) -> str:
    """Without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())
