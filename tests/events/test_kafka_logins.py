"""Getting into a real Kafka: TLS, SCRAM, tokens, and the rights that the manual lists."""

import json
import time
from uuid import uuid4

import jwt
import pytest
from confluent_kafka.admin import (
    AclBinding,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from orderloom import App, Unavailable
from orderloom.events.envelope import Watermark
from tests.events.helpers import NOON, event, everything, patiently, tail
from tests.events.inputs.helpers import caught_up, running, states
from tests.events.inputs.test_inputs import payments
from tests.support.certificates import certificate
from tests.support.kafka import done

pytestmark = pytest.mark.slow

SECRET = "s3cret:@/,word"
TOPICS = "orderloom", "orderloom-watermarks"


@pytest.fixture
async def user(kafka):
    name = uuid4().hex
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    change = UserScramCredentialUpsertion(name, scram, SECRET.encode())
    await done(kafka.admin.alter_user_scram_credentials([change]))
    return name


@pytest.fixture
def connect(kafka, database_url):
    secure = {"broker_url": kafka.secure_url, "broker_ca_file": kafka.ca_file}
    return lambda **more: App().connect(database_url=database_url, **kafka.settings | secure | more)


async def allow(kafka, user, topics, *operations):
    bindings = [
        AclBinding("TOPIC", topic, "LITERAL", f"User:{user}", "*", operation, "ALLOW")
        for topic in topics
        for operation in operations
    ]
    await done(kafka.admin.create_acls(bindings))


async def round_trip(log):
    await patiently(lambda: log.append([event("a")], Watermark("1", "orders", NOON)))
    async with tail(log) as seen:
        await seen.until(lambda: seen.as_of)
        # Long enough for the client to have been refused its group's coordinator.
        await seen.read(wait=1)
        await log.append([event("b")])
        await seen.count(2)
    assert seen.keys == ["a", "b"]


async def test_the_listed_rights_make_and_use_the_topics(kafka, user, connect):
    await allow(kafka, user, TOPICS, "READ", "WRITE", "DESCRIBE", "DESCRIBE_CONFIGS", "CREATE")
    async with connect(broker_user=user, broker_password=SECRET) as runtime:
        await round_trip(runtime.log)


async def test_topics_that_are_there_need_only_read_write_and_describe(kafka, user, connect):
    async with connect(broker_user=user, broker_password=SECRET) as runtime:
        with pytest.raises(Unavailable, match="authorization"):
            await runtime.log.append([event("refused")])
        await allow(kafka, user, TOPICS, "READ", "WRITE", "DESCRIBE")
        await kafka.create(TOPICS[0])
        await kafka.create(TOPICS[1], config={"cleanup.policy": "compact"})
        await round_trip(runtime.log)


async def test_a_wrong_login_is_named_without_its_secret(user, connect, tmp_path, caplog):
    good = {"broker_user": user, "broker_password": SECRET}
    for wrong, cause in [
        ({"broker_password": f"{SECRET}!"}, "Authentication failed"),
        ({"broker_ca_file": certificate(tmp_path, "other")[0]}, "certificate verify failed"),
    ]:
        async with connect(**good | wrong) as runtime:
            with pytest.raises(Unavailable, match=cause) as refusal:
                await runtime.log.bounds()
        assert "s3cret" not in str(refusal.value) + caplog.text


def token_options(user, asked):
    """As for AWS's IAM, but with a token that this broker takes unsigned."""

    def token(_):
        asked.append(now := int(time.time()))
        return jwt.encode({"sub": user, "iat": now, "exp": now + 5}, None, "none"), now + 5

    return {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": token}


async def test_a_function_gives_the_log_its_tokens_and_renews_them(kafka, user, connect):
    asked = []
    await allow(kafka, user, TOPICS, "ALL")
    async with connect(broker_options=token_options(user, asked)) as runtime:
        await round_trip(runtime.log)
        first = len(asked)
        async with tail(runtime.log) as seen:
            await seen.count(2)
            # Logging in again on an open connection may fail, which is an outage like any other.
            await patiently(lambda: seen.read(wait=6))
            await runtime.log.append([event("c")])
        assert len(await everything(runtime.log)) == 3 and len(asked) > first + 3


async def test_an_input_needs_only_to_read_and_takes_a_token_too(kafka, user, database_url):
    await kafka.create("payments")
    kafka.send("payments", json.dumps({"id": "a", "seq": 1, "amount": 2}))
    await allow(kafka, user, ["payments"], "READ")
    login = {"ca_file": kafka.ca_file, "options": token_options(user, [])}
    app = payments(kafka.secure_url, direct=True, login=login, types=["Paid.v1"])
    async with running(app, database_url) as runtime:
        await caught_up(runtime)
        assert (await states(runtime)).keys() == {"a"}
