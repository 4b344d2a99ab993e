"""Which views hold personal data, and erasing a person."""

from fastapi import Request, Response

from orderloom.web.access import Connected
from orderloom.web.console.rendering import render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/personal-data")
    async def show_personal_data(request: Request, runtime: Connected) -> Response:
        return render(request, "personal_data.html", fields=await runtime.views.personal_data())
