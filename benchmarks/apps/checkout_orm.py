"""The shop's checkout, with its steps in one synchronous SQLAlchemy session."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from benchmarks.blocking import call_step
from orderloom import App, Context, shop
from orderloom.sqlalchemy import SQLAlchemy

_URL = os.environ["ORDERLOOM_DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
_SESSIONS = SQLAlchemy(sessionmaker(create_engine(_URL, pool_size=10)))

app = App()
checkout = app.flow("checkout", details=shop.Cart)


def _in_session(function: Callable[..., Any], ctx: Context[shop.Cart]) -> None:
    call_step(function, ctx.db, ctx.order_id, ctx.details)


with checkout.one_transaction():
    for step in shop.checkout.steps:
        checkout.step(name=step.name, transactional=_SESSIONS)(partial(_in_session, step.function))
