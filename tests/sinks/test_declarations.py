import ssl
from base64 import b64encode

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from orderloom import Misconfigured, Unavailable
from orderloom.settings import Settings
from orderloom.sinks import OpenSearch, Redis
from tests.sinks.app import make_app
from tests.views.books import connected


def test_a_wrong_declaration_is_refused_with_its_remedy():
    app = make_app()
    app.sink("notes", Redis("redis://127.0.0.1"))
    app.sink("notes", Redis("redis://127.0.0.1/2"), name="elsewhere")
    app.sink("notes", OpenSearch("http://127.0.0.1"))
    app.sink("notes", OpenSearch("http://127.0.0.1", alias="notes2"), name="second")

    def yields(changes):
        yield

    class Yields:
        def __call__(self, changes):
            yield

    wrong = {
        "The views are: notes": lambda: app.sink("nope", Redis("redis://127.0.0.1")),
        "another name=": lambda: app.sink("notes", Redis("redis://127.0.0.1/1")),
        "another prefix=": lambda: app.sink(
            "notes", Redis("redis://127.0.0.1", prefix="notes:old:"), name="old"
        ),
        "another alias=": lambda: app.sink("notes", OpenSearch("http://127.0.0.1/"), name="b"),
        "OpenSearch\\(url\\)": lambda: app.sink("notes", "redis://127.0.0.1"),
        "Take out its `yield`": lambda: app.sink("notes")(yields),
        "is a generator": lambda: app.sink("notes", name="object")(Yields()),
        "a name=": lambda: app.sink("notes")(lambda changes: None),
        "http:// or https://": lambda: OpenSearch("127.0.0.1:9200"),
        "must end in a colon": lambda: Redis("redis://127.0.0.1", prefix=""),
    }
    for remedy, declare in wrong.items():
        with pytest.raises(Misconfigured, match=remedy):
            declare()


def test_a_territory_is_the_same_however_its_url_is_spelt_and_holds_no_login():
    for territory, servers in {
        "Redis at localhost:6379/0 under v:": [
            Redis("redis://localhost"),
            Redis("rediss://u:pw@LocalHost:6379/0?password=pw"),
        ],
        "Redis at localhost:7000/2 under v:": [
            Redis("redis://localhost:7000/2", db=1),
            Redis("redis://localhost:7000/1?db=2"),
            Redis("redis://localhost", port=7000, db=2),
        ],
        "Redis at /run/redis?db=2 under v:": [Redis("unix:///run/redis?password=pw&db=2")],
        "OpenSearch at localhost:9200 under v/": [
            OpenSearch("http://localhost"),
            OpenSearch("https://u:pw@localhost:9200/"),
        ],
        "OpenSearch at localhost:443/a under v/": [OpenSearch("https://localhost/a/")],
    }.items():
        assert {each.territory("v") for each in servers} == {territory}


@pytest.mark.parametrize(
    "server", [Redis("redis://u:pw@127.0.0.1"), OpenSearch("http://u:pw@127.0.0.1")]
)
async def test_a_demand_for_tls_is_never_dropped(database_url, server, tmp_path):
    app = make_app()
    app.sink("notes", server)
    with pytest.raises(Misconfigured, match="CA_FILE is set") as refusal:
        async with connected(app, database_url, **{f"{server.kind}_ca_file": tmp_path}):
            pass
    assert "pw" not in str(refusal.value)


async def test_opensearch_is_given_the_login_only_over_trusted_tls(certificate, caplog):
    """On a stand-in, because the tests' OpenSearch has no security plugin."""
    logins, (cert, key) = [], certificate

    async def refuse(request):
        logins.append(request.headers["Authorization"])
        return web.json_response({"error": "no"}, status=401)

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(cert, key)
    caplog.set_level("DEBUG", "opensearch")
    login = {"opensearch_user": "ada", "opensearch_password": "s3cret"}
    stand_in = RawTestServer(refuse, host="127.0.0.1")
    await stand_in.start_server(ssl=tls)
    try:
        server = OpenSearch(f"https://127.0.0.1:{stand_in.port}")
        for trust, cause in (
            ({}, "not trusted"),
            ({"opensearch_ca_file": cert}, "refuses the login"),
        ):
            async with server.connect("v", Settings(**login, **trust)) as store:
                with pytest.raises(Unavailable, match=cause):
                    await store.read(["s3cret"])
    finally:
        await stand_in.close()
    assert logins == [f"Basic {b64encode(b'ada:s3cret').decode()}"]
    assert "s3cret" not in caplog.text
