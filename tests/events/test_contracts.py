import json
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from orderloom import App, Invalid, Key, NotFound, shop
from orderloom.events.sources.contracts import check_contracts, write_contracts
from tests.support.processes import ROOT


class Line(BaseModel):
    sku: str
    parts: list["Line"] = []


FIELDS = {
    "amount": Decimal,
    "at": datetime,
    "status": Literal["paid", "refunded"],
    "note": (str | None, None),
    "lines": list[Line],
    "count": Annotated[int, Field(le=10)],
}


def app_with(types=("Paid.v1",), **changes):
    app = App()
    fields = {name: kind for name, kind in (FIELDS | changes).items() if kind}
    app.source("payment", types=types)(create_model("Payment", **fields))
    return app


changed = app_with(amount=None, total=Decimal)


def changes_to(app, folder):
    write_contracts(app_with().sources, folder)
    return {str(each): each.breaking for each in check_contracts(app.sources, folder)}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"note": None}, "note was removed"),
        ({"note": None, "memo": (str | None, None)}, "note was removed, or renamed to memo"),
        ({"amount": int}, "amount changed its type from number or string to integer"),
        ({"at": date}, "at changed its type from date-time to date"),
        ({"at": datetime | None}, "at changed its type from date-time to date-time or null"),
        ({"currency": str}, "currency is newly required"),
        ({"note": str | None}, "note is newly required"),
        ({"status": Literal["paid"]}, 'status no longer takes "refunded"'),
        ({"count": Annotated[int, Field(le=5)]}, "count has a stricter maximum: 5"),
        ({"lines": list[create_model("Line", sku=str)]}, "lines[].parts was removed"),
    ],
)
def test_each_breaking_change_is_named(tmp_path, changes, named):
    found = changes_to(app_with(**changes), tmp_path)
    assert [change for change, breaking in found.items() if breaking] == [f"Paid.v1: {named}"]


def test_additive_changes_are_accepted(tmp_path):
    assert changes_to(app_with(), tmp_path) == {}
    wider = app_with(
        types=["Paid.v1", "com.example/Refunded.v1"],
        id=Annotated[str, Key()],
        currency=(str, "EUR"),
        amount=(Decimal, Decimal(0)),
        status=Literal["paid", "refunded", "held"],
        count=Annotated[int, Field(le=20, description="Reworded")],
    )
    assert changes_to(wider, tmp_path) == {
        "com.example/Refunded.v1: the type is new": False,
        'Paid.v1: status also takes "held"': False,
        "Paid.v1: amount is no longer required": False,
        "Paid.v1: currency was added": False,
    }
    write_contracts(wider.sources, tmp_path)
    assert check_contracts(wider.sources, tmp_path) == []


def test_a_type_may_go_only_if_an_upcaster_still_reads_it(tmp_path):
    app = app_with(types=["Paid.v2"], amount=int)
    assert sum(changes_to(app, tmp_path).values()) == 1

    @app.upcast(app.sources.named("payment").model, "Paid.v1")
    def to_cents(data: create_model("Old", **FIELDS)):
        return data.model_dump() | {"amount": int(data.amount * 100)}

    assert changes_to(app, tmp_path) == {"Paid.v2: the type is new": False}


def test_the_shop_keeps_to_its_committed_contracts():
    """Record an additive change with `contracts write contracts --app orderloom.shop:app`."""
    assert check_contracts(shop.app.sources, ROOT / "contracts") == []


def test_other_json_in_the_folder_is_no_contract(tmp_path):
    others = {"Address": '{"title": "Address"}', "tsconfig": "// a comment", "empty": ""}
    others |= {"openapi.v1": "{}", "Paid.v1 copy": '{"title": "Paid.v1"}', "._Paid.v1": "\0"}
    for name, text in others.items():
        (tmp_path / f"{name}.json").write_text(text)
    with pytest.raises(NotFound, match="contracts write"):
        check_contracts(app_with().sources, tmp_path)
    assert changes_to(app_with(), tmp_path) == {}

    write_contracts(app_with(types=["Unnumbered"]).sources, tmp_path)
    [gone] = check_contracts(app_with().sources, tmp_path)
    assert (gone.type, gone.breaking) == ("Unnumbered", True)


@pytest.mark.parametrize(
    "spoilt",
    [*({"type": "object", "properties": p} for p in ({"amount": True}, ["amount"])), [], None, 7],
)
def test_a_contract_that_was_spoilt_by_hand_is_named(tmp_path, spoilt):
    (tmp_path / "Paid.v1.json").write_text(json.dumps(spoilt))
    with pytest.raises(Invalid, match=r"Paid\.v1 .* Restore its file"):
        check_contracts(app_with().sources, tmp_path)


@pytest.mark.slow
async def test_the_check_exits_with_1_on_a_breaking_change(processes, tmp_path):
    write_contracts(app_with().sources, tmp_path)
    done = await processes.run("contracts", "check", tmp_path, "--json", app=f"{__name__}:changed")
    assert done.returncode == 1
    assert [each["field"] for each in json.loads(done.stdout)["breaking"]] == ["amount", "total"]
