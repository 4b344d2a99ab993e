"""`app.publish` through each driver, and `POST /api/events` in each mode."""

import json
from contextlib import asynccontextmanager
from decimal import Decimal
from inspect import isawaitable

import asyncpg
import psycopg
import pytest
import sqlalchemy
import sqlalchemy.orm
from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent
from psycopg.rows import dict_row
from pydantic import BaseModel
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from orderloom import App, Invalid
from orderloom.events.cloudevents import BATCH, STRUCTURED
from orderloom.events.tokens import Write, writes_of
from tests.events.helpers import NOON, everything
from tests.support.api import api_client

TEXT = "100% :name $1 'Zoë'"
GOOD = {"specversion": "1.0", "id": "e", "source": "/s", "type": "Paid.v1", "subject": "p"}


class Paid(BaseModel):
    note: str = TEXT
    amount: Decimal = Decimal("45.90")


async def done(result):
    return await result if isawaitable(result) else result


@asynccontextmanager
async def caller(driver, url):
    engine = None
    if driver == "asyncpg":
        db = await asyncpg.connect(url)
    elif driver == "psycopg":
        db = psycopg.connect(url, row_factory=dict_row)
    elif driver == "psycopg async":
        db = await psycopg.AsyncConnection.connect(url)
    elif driver.startswith("sqlalchemy async"):
        engine = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"))
        db = AsyncSession(engine) if "session" in driver else await engine.connect()
    else:
        engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        db = sqlalchemy.orm.Session(engine) if "session" in driver else engine.connect()
    yield db
    await done(db.close())
    await done(engine and engine.dispose())


async def relayed(runtime):
    await runtime.new_relay().drain()
    return await everything(runtime.log)


@pytest.mark.parametrize(
    "driver",
    [
        *("asyncpg", "psycopg", "psycopg async", "sqlalchemy", "sqlalchemy session"),
        *("sqlalchemy async", "sqlalchemy async session"),
    ],
)
async def test_an_event_shares_the_fate_of_the_callers_transaction(local, driver):
    async with caller(driver, local.db.url) as db:
        for version, ending in ((1, "rollback"), (2, "commit")):
            if driver == "asyncpg":
                await (transaction := db.transaction()).start()
            else:
                transaction = db
            token = await done(
                local.app.publish(Paid(), type="Paid.v1", key=TEXT, version=version, db=db)
            )
            assert await relayed(local) == []
            await done(getattr(transaction, ending)())
    [event] = await relayed(local)
    assert (event.key, event.version) == (TEXT, 2)
    assert json.loads(event.data) == {"note": TEXT, "amount": "45.90"}
    assert writes_of(token) == [Write("Paid.v1", TEXT, 2)]


async def test_a_refused_event_leaves_the_transaction_usable(local):
    good = {"state": Paid(), "type": "Paid.v1", "key": "p", "version": 1}
    async with local.app.transaction() as db:
        for wrong, cause in [
            ({"state": Paid(note="\0")}, "note: contains a NUL"),
            ({"state": Paid(note="x" * 600_000)}, "512 KiB"),
            ({"key": ""}, "key"),
            ({"version": 2**63}, "version"),
            ({"version": "one"}, "version"),
            ({"version": True}, "version"),
        ]:
            with pytest.raises(Invalid, match=cause):
                await local.app.publish(**good | wrong, db=db)
        await local.app.publish(**good | {"state": None}, db=db)
    assert [each.data for each in await relayed(local)] == [None]


@pytest.fixture
async def api(database_url):
    app = App()
    async with (
        app.connect(database_url=database_url, api_key="key") as runtime,
        api_client(app, "key") as client,
    ):
        client.runtime = runtime
        yield client


def post(api, document, media_type=STRUCTURED):
    body = document if isinstance(document, str) else json.dumps(document)
    return api.post("/api/events", content=body, headers={"Content-Type": media_type})


async def test_what_the_official_sdk_writes_is_accepted_in_both_modes(api):
    attributes = GOOD | {"subject": TEXT, "time": NOON, "datacontenttype": "application/json"}
    for version, write in (("7", http.to_structured_event), (8, http.to_binary_event)):
        message = write(CloudEvent(attributes | {"entityversion": version}, {"note": TEXT}))
        answer = await api.post("/api/events", content=message.body, headers=message.headers)
        assert (answer.status_code, answer.json()["accepted"]) == (202, 1)
        assert writes_of(answer.json()["read_token"]) == [Write("Paid.v1", TEXT, int(version))]
    assert [
        (each.key, each.version, each.time, each.source, each.id, json.loads(each.data))
        for each in await relayed(api.runtime)
    ] == [(TEXT, version, NOON, "/s", "e", {"note": TEXT}) for version in (7, 8)]


async def test_a_batch_is_stored_whole_or_not_at_all(api):
    batch = [GOOD | {"entityversion": number, "data": {}} for number in range(500)]
    answer = await post(api, [*batch, GOOD | {"id": ""}], BATCH)
    assert (answer.status_code, answer.json()["errors"][0]["field"]) == (422, "500.id")
    assert await relayed(api.runtime) == []

    answer = await post(api, batch, BATCH)
    assert writes_of(answer.json()["read_token"]) == [Write("Paid.v1", "", 0)]
    assert [each.version for each in await relayed(api.runtime)] == list(range(500))
    assert (await post(api, [], BATCH)).json()["accepted"] == 0


async def test_data_may_be_absent_null_base64_or_exact_beyond_a_float(api):
    long_number = json.dumps(GOOD)[:-1] + ', "data": {"amount": 12345678901234567.89}}'
    for document in (GOOD, GOOD | {"data": None}, GOOD | {"data_base64": "e30="}, long_number):
        assert (await post(api, document)).status_code == 202
    *others, exact = [each.data for each in await relayed(api.runtime)]
    assert others == [None, None, "{}"]
    assert Paid.model_validate_json(exact).amount == Decimal("12345678901234567.89")


async def test_what_is_not_a_cloudevent_is_refused_by_attribute(api):
    def nested(depth):
        return json.loads("[" * depth + "]" * depth)

    required = ("specversion", "id", "source", "type")
    cases = [({k: v for k, v in GOOD.items() if k != name}, name) for name in required]
    cases += [
        (GOOD | {name: value}, name)
        for name, values in {
            "specversion": ["0.3", 1.0],
            "id": ["", 5, "\0", "x" * 513],
            "type": [None, "x" * 201],
            "subject": [{}, "a\0"],
            "time": ["yesterday", "2024-05-01T12:00:00", "0001-01-01T00:00:00+14:00"],
            "entityversion": ["one", 1.5, True, 2**63, []],
            "data": [{"note": "\0"}, nested(65)],
            "data_base64": ["!", "bm8="],
        }.items()
        for value in values
    ]
    cases += [("{", "not valid JSON"), ("[]", "not a JSON object"), ("[" * 9000, "deep")]
    cases += [(json.dumps(GOOD)[:-1] + f', "data": {{"n": {n}}}}}', "") for n in ("NaN", "1e999")]
    for document, named in cases:
        answer = await post(api, document)
        assert (answer.status_code, named in answer.json()["detail"]) == (422, True), document

    binary = {f"ce-{name}": value for name, value in GOOD.items()}
    assert "data" in (await api.post("/api/events", content="no", headers=binary)).text
    assert "specversion" in (await api.post("/api/events", content="no")).text
    assert (await post(api, GOOD, BATCH)).status_code == 422
    assert (await post(api, [5], BATCH)).status_code == 422
    large = GOOD | {"data": {"note": "x" * 500_000}}
    too_large = GOOD | {"data": {"note": "x" * 530_000}}
    for document, kind in ((too_large, STRUCTURED), ([too_large], BATCH), ([large] * 17, BATCH)):
        assert (await post(api, document, kind)).status_code == 413
    assert await relayed(api.runtime) == []
    assert (await post(api, [large, GOOD | {"data": nested(64)}], BATCH)).status_code == 202


async def test_a_binary_attribute_is_utf_8_or_is_refused_and_is_never_garbled(api):
    binary = {f"ce-{name}": value for name, value in GOOD.items()}
    for subject, status in (("Zoë".encode(), 202), (b"Zo%C3%AB", 202), (b"Zo%EB", 422)):
        headers = binary | {"ce-subject": subject}
        answer = await api.post("/api/events", content="{}", headers=headers)
        assert answer.status_code == status
    assert answer.json()["errors"][0]["field"] == "subject"
    assert [each.key for each in await relayed(api.runtime)] == ["Zoë", "Zoë"]


async def test_state_under_a_wrong_name_is_refused_rather_than_taken_for_a_deletion(api):
    answer = await post(api, GOOD | {"payload": {"amount": "1"}})
    assert (answer.status_code, answer.json()["errors"][0]["field"]) == (422, "payload")
    assert await relayed(api.runtime) == []


async def test_a_number_with_an_exponent_keeps_its_digits(api):
    data = '"data": {"amount": 1.234567890123456789E+17, "tiny": 1e-99999999999999999999}'
    await post(api, f"{json.dumps(GOOD)[:-1]}, {data}}}")
    [stored] = await relayed(api.runtime)
    assert Paid.model_validate_json(stored.data).amount == Decimal("123456789012345678.9")


@pytest.mark.slow
async def test_a_key_posts_only_the_types_that_it_was_made_for(api, processes):
    arguments = "--role", "service", "--publish", "Payment*", "--publish", "Refunded.v1", "--json"
    made = json.loads((await processes.run("keys", "create", *arguments)).stdout)
    assert made["allow"][-2:] == ["publish:Payment*", "publish:Refunded.v1"]
    headers = {
        "Authorization": f"Bearer {made['key']}",
        "Content-Type": "application/cloudevents-batch+json",
    }
    for types, status in [
        (["PaymentCaptured.v1", "Refunded.v1"], 202),
        (["PaymentCaptured.v1", "Refunded.v2"], 403),
        (["paymentCaptured.v1"], 403),
    ]:
        batch = [GOOD | {"type": each} for each in types]
        answer = await api.post("/api/events", content=json.dumps(batch), headers=headers)
        assert answer.status_code == status
    assert await api.runtime.db.fetchval("SELECT count(*) FROM orderloom.outbox") == 2
