"""Finding the thing that a request is about, where its path does not name it."""

from fastapi import Request

from orderloom.errors import NotFound
from orderloom.web.access import runtime_of


async def flow_of_order(request: Request) -> str:
    order_id = request.path_params.get("order_id") or request.path_params["id"]
    return (await (await runtime_of(request)).orders.get(order_id)).flow


async def signal_of_order(request: Request) -> str:
    return f"{await flow_of_order(request)}.{request.path_params['name']}"


async def subscription_of_letter(request: Request) -> str:
    letters = (await runtime_of(request)).subscriptions.dead_letters
    return (await letters.get(_number(request))).subscription


async def flow_of_bulk_action(request: Request) -> str:
    action = await (await runtime_of(request)).orders.bulk.get(_number(request))
    return action.filter.flow or "*"


def _number(request: Request) -> int:
    try:
        return int(request.path_params["id"])
    except ValueError:
        raise NotFound("The id is not a number") from None
