"""Which views hold personal data, and erasing a person."""

from fastapi import Request, Response

from orderloom.erasure.service import Erasures
from orderloom.errors import Invalid
from orderloom.web.access import Connected
from orderloom.web.console.access import Actor, Form
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/personal-data")
    async def show_personal_data(
        request: Request, runtime: Connected, cursor: str | None = None
    ) -> Response:
        return render(
            request,
            "personal_data.html",
            fields=await runtime.views.personal_data(),
            by_email=bool(runtime.app.email_finders),
            erasures=await Erasures(runtime).page(limit=20, cursor=cursor),
        )


def add_actions(console: Console) -> None:
    @console.actions.post("/erasures")
    async def erase(request: Request, runtime: Connected, actor: Actor, form: Form) -> Response:
        # With the space that a paste brings along, it would be done and have erased nobody.
        ids = {name: text.strip() for name, text in form.items()}
        person, order_id = ids.get("person"), ids.get("order_id")
        if ids.get("again") != (person or order_id):
            raise Invalid("The two ids differ, so nothing was erased.")
        await Erasures(runtime).request(person=person, order_id=order_id, actor=actor)
        return redirect(request, "/personal-data", done="erasing")
