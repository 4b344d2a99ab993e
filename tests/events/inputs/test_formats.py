"""Avro, Protobuf and JSON Schema, and what an input does when it cannot read them."""

import json
from base64 import b64encode
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext
from fastavro import schemaless_writer
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from orderloom import Event, Invalid, Message, Unavailable
from orderloom.events.formats.framing import schema_id
from orderloom.events.formats.registry import SchemaRegistry
from orderloom.settings import Settings
from tests.events.inputs.helpers import caught_up, change, dead_letters, running, states, statuses
from tests.events.inputs.test_debezium import TOPIC, parcels, row
from tests.events.inputs.test_inputs import payments
from tests.support.certificates import certificate
from tests.support.connect import schema_registry
from tests.support.stand_in_registry import stand_in_registry
from tests.support.waiting import eventually

LONG = Decimal("-123456789012345678901234567890.123456")
MOMENT = datetime(1969, 7, 20, 20, 17, 40, 123457, tzinfo=UTC)
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 40, "scale": 6}


def record(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


PAID = record("Paid", id="string", seq="long", amount=MONEY)


def avro(schema, value):
    schemaless_writer(body := BytesIO(), schema, value)
    return body.getvalue()


def paid(id):
    return avro(PAID, {"id": id, "seq": 1, "amount": LONG})


def from_record(message):
    body = message.record()
    return Event(type="Paid.v1", key=body["id"], version=body["seq"], data=body)


def reading(url, registry):
    return payments(url, from_record, direct=True, types=["Paid.v1"], registry=registry)


@pytest.fixture
def registry():
    with stand_in_registry() as registry:
        yield registry


async def message_of(registry, value, **settings):
    client = SchemaRegistry(registry.url, Settings(**settings))
    try:
        schemas = await client.schemas([schema_id(value)])
    finally:
        client.close()
    return Message("topic", value, {}, value, MOMENT, schemas=schemas)


async def read(registry, value, **settings):
    message = await message_of(registry, value, **settings)
    assert message.record() == message.key_record()
    return message.record()


async def test_avro_keeps_decimals_and_times_exact_through_references(registry):
    price = record("shop.Price", amount=MONEY)
    line = record("shop.Line", price="shop.Price")
    types = {
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "day": {"type": "int", "logicalType": "date"},
        "clock": {"type": "long", "logicalType": "time-micros"},
        "id": {"type": "string", "logicalType": "uuid"},
    }
    value = {"at": MOMENT, "day": MOMENT.date(), "clock": MOMENT.time(), "id": UUID(int=7)}
    value |= {"line": {"price": {"amount": LONG}}, "refund": {"amount": Decimal("0.1")}}
    registry.add(price, subject="shop.Price")
    registry.add(line, subject="shop.Line", references=["shop.Price"])
    cart = record("Cart", **types, line="shop.Line", refund=["null", "shop.Price"])
    prefix = registry.add(cart, references=["shop.Line", "shop.Price"])
    whole = record(
        "Cart", **types, line=record("shop.Line", price=price), refund=["null", "shop.Price"]
    )
    assert await read(registry, prefix + avro(whole, value)) == value


async def test_an_avro_decimal_is_not_rounded_to_the_precision_that_its_schema_claims(registry):
    fixed = {**MONEY, "type": "fixed", "name": "Money", "size": 17}
    written = record("Paid", amount=MONEY, fee=fixed, tip="Money")
    claimed = json.loads(json.dumps(written).replace('"precision": 40', '"precision": 8'))
    value = dict.fromkeys(["amount", "fee", "tip"], LONG)
    assert await read(registry, registry.add(claimed) + avro(written, value)) == value


async def test_a_message_says_which_of_its_topics_kinds_of_record_it_is(registry):
    kinds = [record("shop.Created", id="string"), record("shop.Cancelled", id="string")]
    for schema, value, name in [
        (kinds, ("shop.Cancelled", {"id": "1"}), "shop.Cancelled"),
        (kinds[0], {"id": "1"}, "shop.Created"),
    ]:
        message = await message_of(registry, registry.add(schema) + avro(schema, value))
        assert (message.record_type(), message.record()) == (name, {"id": "1"})
    assert Message("topic", None, {}, b"{}", MOMENT).record_type() is None


def proto_file(name, imports, **messages):
    def field(number, name, kind):
        repeated = {"label": "LABEL_REPEATED"} if kind.endswith("[]") else {}
        kind = kind.removesuffix("[]")
        typed = {"typeName": kind} if "." in kind else {"type": f"TYPE_{kind.upper()}"}
        return {"name": name, "number": number, **typed, **repeated}

    types = [
        {"name": each, "field": [field(n, *pair) for n, pair in enumerate(fields.items(), 1)]}
        for each, fields in messages.items()
    ]
    states = {"name": f"{name[:4].title()}State", "value": [{"name": f"{name[:4].upper()}_NEW"}]}
    states["value"][0]["number"] = 0
    file = {"name": name, "syntax": "proto3", "package": "shop", "dependency": imports}
    file |= {"messageType": types, "enumType": [states]}
    return json_format.ParseDict(file, descriptor_pb2.FileDescriptorProto())


async def test_protobuf_needs_no_generated_class_and_gives_pythons_own_values(registry):
    known = ["google/protobuf/timestamp.proto", "google/protobuf/duration.proto"]
    known += [
        "google/type/date.proto",
        "google/type/timeofday.proto",
        "confluent/type/decimal.proto",
    ]
    line = proto_file("line.proto", [], Line={"sku_code": "string", "count": "int32"})
    fields = {
        "big": "int64",
        "raw": "bytes",
        "state": ".shop.CartState",
        "lines": ".shop.Line[]",
        "gift": ".shop.Line",
        "amount": ".confluent.type.Decimal",
        "at": ".google.protobuf.Timestamp",
        "took": ".google.protobuf.Duration",
        "day": ".google.type.Date",
        "clock": ".google.type.TimeOfDay",
    }
    cart = proto_file("cart.proto", [*known, "line.proto"], Other={}, Cart=fields)
    pool = descriptor_pool.DescriptorPool()
    for name in ("google/protobuf/descriptor.proto", *known):
        pool.AddSerializedFile(descriptor_pool.Default().FindFileByName(name).serialized_pb)
    pool.Add(line)
    pool.Add(cart)
    sent = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Cart"))(
        big=2**63 - 1,
        raw=b"\xff",
        lines=[{"sku_code": "a"}],
        amount={"value": int(str(LONG).replace(".", "")).to_bytes(16, signed=True), "scale": 6},
        at=MOMENT,
        took=timedelta(microseconds=1),
        day={"year": 2024, "month": 2, "day": 29},
        clock={"hours": 23, "nanos": 1000},
    )
    texts = [b64encode(each.SerializeToString()).decode() for each in (line, cart)]
    registry.add(texts[0], "PROTOBUF", subject="line.proto")
    prefix = registry.add(texts[1], "PROTOBUF", references=["line.proto"])
    second_type = b"\x02\x02"
    assert await read(registry, prefix + second_type + sent.SerializeToString()) == {
        "big": 2**63 - 1,
        "raw": b"\xff",
        "state": "CART_NEW",
        "lines": [{"sku_code": "a", "count": 0}],
        "gift": None,
        "amount": LONG,
        "at": MOMENT,
        "took": timedelta(microseconds=1),
        "day": date(2024, 2, 29),
        "clock": time(23, 0, 0, 1),
    }
    assert await read(registry, prefix + b"\0") == {}
    assert (await message_of(registry, prefix + second_type)).record_type() == "shop.Cart"


async def test_json_keeps_every_digit_with_a_schema_and_without(registry):
    body = f'{{"amount": {LONG}}}'.encode()
    assert await read(registry, registry.add({}, "JSON") + body) == {"amount": LONG}
    assert Message("topic", None, {}, body, MOMENT).record() == {"amount": LONG}
    assert Message("topic", None, {}, b"", MOMENT).record() is None


async def test_what_cannot_be_read_is_named_and_not_quoted(registry):
    prefix = registry.add(PAID)
    never = registry.add(record("Due", at={"type": "long", "logicalType": "timestamp-millis"}))
    for value, cause in [
        (never + avro("long", 2**63 - 1), "outside the years"),
        (prefix + paid("ann")[:-3], "not the Avro"),
        (prefix + paid("ann") + b"more", "not the Avro"),
        (b"\0\0\0\1\0ann", "the schema 256"),
        (registry.add("message Paid {}", "PROTOBUF") + b"\0ann", "format=serialized"),
    ]:
        with pytest.raises(Invalid, match=cause) as refusal:
            await read(registry, value)
        assert "ann" not in str(refusal.value).replace("cannot", "")
    with pytest.raises(Invalid, match="registry="):
        Message("topic", None, {}, prefix + paid("a"), MOMENT).record()
    with pytest.raises(Invalid, match=r"message\.record"):
        Message("topic", None, {}, prefix + paid("a"), MOMENT).json()


async def test_the_login_and_the_authority_come_from_the_settings(tmp_path):
    ca, key = certificate(tmp_path, "registry")
    good = {"registry_user": "shop", "registry_password": "s3cret:@", "registry_ca_file": ca}
    with stand_in_registry((ca, key)) as registry:
        registry.login, value = "shop:s3cret:@", registry.add(PAID) + paid("a")
        assert (await read(registry, value, **good))["id"] == "a"
        for wrong, cause in [
            ({"registry_password": "s3cret"}, "ORDERLOOM_REGISTRY_PASSWORD"),
            ({"registry_ca_file": None}, "certificate verify failed"),
        ]:
            with pytest.raises(Unavailable, match=cause) as refusal:
                await read(registry, value, **good | wrong)
            assert "s3cret" not in str(refusal.value)


@pytest.mark.slow
async def test_a_registry_that_is_away_makes_the_input_wait_and_no_dead_letter(
    their_nats, registry, database_url
):
    await their_nats.js.publish("payments", registry.add(PAID) + paid("a"))
    for status in (503, 404):
        registry.status, registry.requests = status, 0
        async with running(reading(their_nats.url, registry.url), database_url) as runtime:
            await eventually(lambda: registry.requests > 1)
            status = (await statuses(runtime))["payments"]
            assert (status.as_of, status.stopped, await dead_letters(runtime)) == (None, None, [])
            if registry.status == 404:
                registry.status = 200
                await caught_up(runtime)
                assert await states(runtime) == {"a": {"id": "a", "seq": 1, "amount": str(LONG)}}


@pytest.mark.slow
async def test_a_binary_key_that_starts_like_a_schemas_id_holds_nothing_up(
    their_kafka, registry, database_url
):
    for id, key in [("a", "00f3a1c25b7e4d11"), ("b", "0003a1c25b7e4d11")]:
        await their_kafka.send("payments", registry.add(PAID) + paid(id), key=bytes.fromhex(key))
    assert schema_id(bytes.fromhex("00f3a1c25b7e4d11")) is None
    async with running(reading(their_kafka.url, registry.url), database_url) as runtime:
        await caught_up(runtime)
        assert (await states(runtime)).keys() == {"a", "b"}


@pytest.mark.slow
async def test_an_input_that_lacks_its_registry_stops_once_and_names_the_setting(
    their_nats, registry, database_url
):
    for id in "abc":
        await their_nats.js.publish("payments", registry.add(PAID) + paid(id))

    async with running(reading(their_nats.url, None), database_url) as runtime:

        async def stopped():
            return any("registry=" in (s.stopped or "") for s in (await statuses(runtime)).values())

        await eventually(stopped)
        assert await dead_letters(runtime) == []


@pytest.mark.slow
async def test_a_message_of_an_unknown_schema_is_a_dead_letter_until_the_registry_has_it(
    their_nats, registry, database_url
):
    await their_nats.js.publish("payments", b"\0\0\0\0\1" + paid("a"))
    async with running(reading(their_nats.url, registry.url), database_url) as runtime:
        await caught_up(runtime)
        [letter] = await dead_letters(runtime)
        assert "the schema 1" in letter.cause
        registry.add(PAID)
        assert (await runtime.subscriptions.dead_letters.retry(letter.id)).mended
        assert (await states(runtime)).keys() == {"a"}


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_confluents_serializers_feed_an_input_through_a_real_registry(
    their_kafka, tmp_path, database_url
):
    async with schema_registry(tmp_path) as registry:
        client = SchemaRegistryClient({"url": registry.url, "timeout": 60})
        by_topic = {"subject.name.strategy.type": "TOPIC"}
        in_avro = AvroSerializer(client, json.dumps(PAID), conf=by_topic)
        any_object = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Paid"}
        in_json = JSONSerializer(json.dumps(any_object), client, conf=by_topic)
        for id, write, amount in [("avro", in_avro, LONG), ("json", in_json, 0.1)]:
            value = write({"id": id, "seq": 1, "amount": amount}, SerializationContext(id, "value"))
            await their_kafka.send("payments", value)
        await their_kafka.send("payments", b"\0\0\0\1\0")
        async with running(reading(their_kafka.url, registry.url), database_url) as runtime:
            await caught_up(runtime)
            amounts = {key: each["amount"] for key, each in (await states(runtime)).items()}
            assert amounts == {"avro": str(LONG), "json": "0.1"}
            assert ["the schema 256" in each.cause for each in await dead_letters(runtime)] == [
                True
            ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "setting"),
    [
        ('{"id": 1, "source": "web", "__deleted": "false"}', "ExtractNewRecordState"),
        ("Struct{after=Struct{id=1}}", "value.converter"),
        ("\0\0\0\0\1avro", "Give the input registry="),
        (change("c", 1, {"id": 1}, connector="mongodb"), "connector.class"),
    ],
)
async def test_a_connector_with_a_wrong_setting_stops_its_input_once(
    their_nats, database_url, value, setting
):
    async def stopped():
        return (found := (await statuses(runtime)).get("parcel")) and found.stopped

    for each in (value, change("c", 10, row(1, "after a stray"))):
        await their_nats.send(TOPIC, each)
    async with running(parcels(their_nats.url), database_url) as runtime:
        await caught_up(runtime)
        assert len(await dead_letters(runtime)) == len(await states(runtime, "Parcel.v1")) == 1
        for _ in range(20):
            await their_nats.send(TOPIC, value)
        assert setting in await eventually(stopped)
        assert len(await dead_letters(runtime)) <= 2
