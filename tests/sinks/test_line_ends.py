import json

from tests.sinks.app import bearer, listening, make_app, note
from tests.support.processes import API_KEY
from tests.views.books import serving


async def test_no_character_of_a_row_ends_a_line_of_its_stream(database_url):
    text = "a\u2028b\u2029c\x85d\x0be\nf"
    async with (
        serving(make_app(versions=(1,)), database_url) as books,
        listening(books.runtime.app) as client,
        client.stream("GET", "/api/views/notes/changes", headers=bearer(API_KEY)) as stream,
    ):
        await books.send(note("a", text))
        line = await anext(each async for each in stream.aiter_lines() if '"row"' in each)
    assert json.loads(line.removeprefix("data: "))["row"]["text"] == text
