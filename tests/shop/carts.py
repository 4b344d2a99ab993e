def line(sku="MUG", quantity=1, unit_price="9.50", **more):
    return {"sku": sku, "quantity": quantity, "unit_price": unit_price, **more}


def cart(*lines, **more):
    return {"currency": "GBP", "lines": list(lines) or [line()], **more}
