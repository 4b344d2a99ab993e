"""Which views hold personal data, and erasing a person."""

from fastapi import Request, Response

from orderloom.cluster.process import apart_from_orders
from orderloom.errors import Invalid
from orderloom.web.access import Actor, Connected, caller_of, needs
from orderloom.web.console.access import Form
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/personal-data")
    @needs("monitor", "erasures")
    async def show_personal_data(
        request: Request, runtime: Connected, cursor: str | None = None
    ) -> Response:
        return render(
            request,
            "personal_data.html",
            fields=await runtime.views.personal_data(),
            erasures=await runtime.erasures.page(limit=20, cursor=cursor),
        )

    @console.actions.post("/erasures")
    @needs("erase", "*")
    async def erase(request: Request, runtime: Connected, actor: Actor, form: Form) -> Response:
        # A paste may bring a space along.
        ids = {name: text.strip() for name, text in form.items()}
        person, order_id = ids.get("person"), ids.get("order_id")
        if ids.get("again") != (person or order_id):
            raise Invalid("The two ids differ, so nothing was erased.")
        caller_of(request).require_to_look_up(person)
        await apart_from_orders(
            runtime,
            "erasures.request",
            person=person,
            order_id=order_id,
            even_if_unknown="even_if_unknown" in form,
            actor=actor,
        )
        return redirect(request, "/personal-data", done="erasing")
