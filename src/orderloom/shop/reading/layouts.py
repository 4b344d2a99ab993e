"""The headers that are known: the usual ones, and those of five shops' order exports.

A field lists its headers as `columns.plain` spells them, the most telling first. `a+b` reads
both columns: their amounts are added up, and their texts are joined.

Amazon's item-price is the line's total, and its tax is added only in USD and CAD. Etsy's total is
the items plus shipping and sales tax, less the discount. The other three state their totals.
"""

from dataclasses import dataclass, field

USUAL = {
    "reference": "reference orderreference orderref ordernumber orderno ordernr ordernum orderid "
    "invoiceno invoicenumber invoicenr invoiceid invoice order ref",
    "sku": "sku stockcode productsku itemsku productcode itemcode productid itemid itemnumber "
    "itemno articlenumber partnumber",
    "name": "productname itemname description productdescription itemdescription producttitle "
    "itemtitle product item title name",
    "quantity": "quantity qty quantityordered orderquantity orderqty itemquantity units",
    "unit_price": "unitprice priceeach priceperunit price itemprice productprice",
    "line_total": "linetotal lineamount itemtotal extendedprice",
    "total": "ordertotal invoicetotal grandtotal totalorder orderamount ordertotalamount",
    "adjustment": "adjustment",
    # No header says whether such an amount is the order's or each line's, so they must be named.
    **dict.fromkeys(("discount", "line_discount", "discount_rate"), ""),
    **dict.fromkeys(("shipping", "line_shipping", "tax", "line_tax"), ""),
    "currency": "currency currencycode ordercurrency curr ccy währung devise moneda valuta",
    "placed_at": "placedat orderdate invoicedate orderedat createdat orderdatetime purchasedate "
    "saledate datetime timestamp date",
    "time": "ordertime invoicetime time",
    "status": "orderstatus status",
    "cancelled_at": "cancelledat canceledat",
    "customer_id": "customerid customernumber customerno customernr customercode clientid customer",
    "email": "email customeremail emailaddress buyeremail",
    "payment_method": "paymentmethod",
    "ship_to.name": "shiptoname shippingname shipname recipient recipientname customername",
    "ship_to.address": "shiptoaddress shippingaddress shippingstreet shipaddress deliveryaddress "
    "shipaddress1+shipaddress2+shipaddress3 address street",
    "ship_to.city": "shiptocity shippingcity shipcity city",
    "ship_to.region": "shiptoregion shippingprovince shippingstate shipregion shipstate province",
    "ship_to.postcode": "shiptopostcode shippingzip shippingpostcode shippostalcode shipzipcode "
    "postcode postalcode zipcode zip",
    "ship_to.country": "shiptocountry shippingcountry shipcountry country countrycode",
}


@dataclass(frozen=True)
class Layout:
    name: str = ""
    marks: str = ""
    """A file that has all the headers of one of these groups has this layout."""
    fields: dict[str, str] = field(default_factory=dict)
    """Where they differ from the usual."""
    date_order: str | None = None
    has_order_rows: bool = False
    """A row that names no item is about its order as a whole."""
    unexplained: str = ""
    """Headers of amounts that may be in the file's other amounts already, so the user is asked."""
    explained_in: tuple[str, ...] = ()
    """The currencies in which they never are."""

    def fits(self, headers: list[str]) -> bool:
        return any(set(group.split("+")) <= set(headers) for group in self.marks.split())


LAYOUTS = (
    Layout(
        "Shopify",
        "lineitemquantity",
        {
            "reference": f"name {USUAL['reference']}",
            "sku": "lineitemsku",
            "name": "lineitemname",
            "quantity": "lineitemquantity",
            "unit_price": "lineitemprice",
            "total": "total",
            "status": "financialstatus",
        },
    ),
    # Amazon has two order reports. In both, every amount is for the line's whole quantity.
    Layout(
        "Amazon",
        "amazonorderid+itemprice purchasedate+quantitypurchased+itemprice",
        {
            "reference": "amazonorderid orderid",
            "quantity": "quantitypurchased quantity quantityshipped",
            "line_total": "itemprice",
            "unit_price": "",
            "line_discount": "itempromotiondiscount+shippromotiondiscount",
            "line_shipping": "shippingprice+giftwrapprice",
            "line_tax": "itemtax+shippingtax+giftwraptax",
        },
        has_order_rows=True,
        unexplained="itemtax shippingtax giftwraptax",
        # Sales tax is added to the price in the United States and in Canada.
        explained_in=("USD", "CAD"),
    ),
    Layout(
        "Etsy",
        "saledate+itemname+price+itemtotal+orderid",
        {
            "discount": "discountamount+shippingdiscount+deliverydiscount+inpersondiscount",
            "shipping": "ordershipping orderdelivery",
            "tax": "ordersalestax+vatpaidbybuyer",
            "ship_to.name": "shipname deliveryname",
            "ship_to.address": "shipaddress1+shipaddress2 deliveryaddress1+deliveryaddress2",
            "ship_to.city": "shipcity deliverycity",
            "ship_to.region": "shipstate deliverystate",
            "ship_to.postcode": "shipzipcode deliveryzipcode",
            "ship_to.country": "shipcountry deliverycountry",
        },
        date_order="mdy",
        unexplained="shippingdiscount deliverydiscount inpersondiscount vatpaidbybuyer",
    ),
    Layout(
        "eBay",
        "itemtitle+soldfor",
        {
            "reference": "ordernumber salesrecordnumber",
            "sku": "customlabel customlabelsku itemnumber",
            "unit_price": "soldfor",
            "total": "totalprice",
            "ship_to.name": "shiptoname posttoname",
            "ship_to.address": "shiptoaddress1+shiptoaddress2 posttoaddress1+posttoaddress2",
            "ship_to.city": "shiptocity posttocity",
            "ship_to.region": "shiptostate posttocounty posttostate",
            "ship_to.postcode": "shiptozip posttopostcode posttopostalcode",
            "ship_to.country": "shiptocountry posttocountry",
        },
        has_order_rows=True,
    ),
    Layout(
        "WooCommerce",
        "ordertotalamount+itemcost",
        {
            "quantity": "quantity quantityrefund",
            "unit_price": "itemcost",
            "email": "emailbilling",
            "payment_method": "paymentmethodtitle paymentmethod",
            "ship_to.name": "fullnameshipping firstnameshipping+lastnameshipping",
            "ship_to.address": "address12shipping address1shipping+address2shipping",
            "ship_to.city": "cityshipping",
            "ship_to.region": "statecodeshipping",
            "ship_to.postcode": "postcodeshipping",
            "ship_to.country": "countrycodeshipping",
        },
        # An order with more coupons than items has rows for those alone.
        has_order_rows=True,
    ),
)
