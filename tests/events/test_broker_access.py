from urllib.parse import quote

import pytest

from orderloom import App, Misconfigured, Unavailable
from orderloom.events.log.access import Access
from orderloom.settings import Settings
from tests.events.helpers import event, everything
from tests.support.brokers import nats_server
from tests.support.certificates import certificate

SECRET = "s3cret:@/,word"


async def round_trip(database_url, **settings):
    async with App().connect(database_url=database_url, **settings) as runtime:
        await runtime.log.append([event("k")])
        return (await everything(runtime.log))[-1].key


async def test_nats_with_mutual_tls_and_a_password(tmp_path, database_url, caplog):
    server_cert, server_key = certificate(tmp_path, "server")
    cert, key = certificate(tmp_path, "client")
    flags = ["--tlsverify", "--tlscert", server_cert, "--tlskey", server_key, "--tlscacert", cert]
    async with nats_server(tmp_path, *flags, "--user", "shop", "--pass", SECRET) as server:
        tls = {"broker_ca_file": server_cert, "broker_cert_file": cert, "broker_key_file": key}
        good = {"broker_url": server.url, "broker_user": "shop", "broker_password": SECRET, **tls}
        in_url = server.url.replace("//", f"//shop:{quote(SECRET, safe='')}@")
        assert await round_trip(database_url, **good) == "k"
        assert await round_trip(database_url, broker_url=in_url, **tls) == "k"

        for wrong, cause in [
            # The server hangs up at once, and at times before its reason can be read.
            ({"broker_password": f"{SECRET}!"}, "Authorization|reset|pipe|lost"),
            ({"broker_ca_file": cert}, "certificate verify failed"),
            ({"broker_cert_file": None, "broker_key_file": None}, "not available"),
        ]:
            with pytest.raises(Unavailable, match=cause) as refusal:
                await round_trip(database_url, **good | wrong)
            assert "s3cret" not in str(refusal.value)
    assert "s3cret" not in caplog.text


async def test_nats_takes_a_token_and_never_falls_back_from_tls(tmp_path, database_url):
    async with nats_server(tmp_path, "--auth", "t0ken") as server:
        url = server.url.replace("//", "//t0ken@")
        assert await round_trip(database_url, broker_url=url) == "k"
        with pytest.raises(Unavailable, match="secure"):
            await round_trip(database_url, broker_url=url, broker_tls=True)


def test_a_url_names_several_servers_and_keeps_its_password_to_itself():
    settings = Settings()
    access = Access.of(f"kafka://shop:{quote(SECRET, safe='')}@a,[::1]:2", settings)
    assert access.servers == ["a:9092", "[::1]:2"] and "s3cret" not in repr(access)
    assert Access.of("kafka://u:p@a,kafka://u:p@b", settings).servers == ["a:9092", "b:9092"]


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"broker_url": "amqp://u:s3cret@127.0.0.1"}, "must start with"),
        ({"broker_url": "s3cret"}, "must start with"),
        ({"broker_url": "nats://u:s3cret"}, "must look like"),
        ({"broker_url": "nats://127.0.0.1", "broker_options": "s3cret"}, "JSON object"),
        ({"broker_url": "nats://127.0.0.1", "broker_options": '{"pw": "s3cret"}'}, "no option pw"),
        ({"broker_url": "nats://127.0.0.1", "broker_stream": "a b"}, "BROKER_STREAM"),
        ({"broker_url": "kafka://127.0.0.1", "broker_ca_file": "/nowhere"}, "not a file"),
    ],
)
async def test_a_wrong_setting_is_refused_at_start_without_its_secret(
    database_url, settings, remedy
):
    with pytest.raises(Misconfigured, match=remedy) as refusal:
        async with App().connect(database_url=database_url, **settings):
            pass
    assert "s3cret" not in str(refusal.value)
