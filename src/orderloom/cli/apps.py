"""Finding the app that a command is for."""

import asyncio
import importlib
import sys
import traceback
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from orderloom.app import App
from orderloom.db.embedded import embedded_server, make_folder
from orderloom.db.migrate import has_scope
from orderloom.db.pool import Database
from orderloom.errors import Misconfigured, OrderloomError
from orderloom.settings import Settings


async def is_the_shops(settings: Settings, stack: AsyncExitStack) -> bool:
    """Whether the database is the built-in shop's. Only a new embedded one becomes that.

    An embedded server keeps running until `stack` is closed.
    """
    if settings.database_url:
        url = settings.database_url.get_secret_value()
    else:
        folder = settings.embedded_folder
        # Marked first, because another process may look before the shop's tables are there.
        mark = folder / "shop"
        if not (folder / "postgres").exists():
            # Starting the server says what is wrong with the folder.
            with suppress(OSError):
                make_folder(folder)
                mark.touch()
        if mark.exists():
            return True
        url = await asyncio.to_thread(stack.enter_context, embedded_server(folder))
    async with Database.open(url) as db:
        await db.check()
        return await has_scope(db, "shop")


def load_app(spec: str) -> App:
    module_name, _, attribute = spec.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), attribute)):
        raise Misconfigured(f"The app must be named as module:name, such as shop:app, not {spec!r}")
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except OrderloomError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if place.filename.startswith("<") else f" ({place.filename}:{place.lineno})"
        raise Misconfigured(
            f"Cannot load the app {spec}: {type(error).__name__}: {error}{where}"
        ) from error
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        apps = [name for name, value in vars(module).items() if isinstance(value, App)]
        hint = f" Did you mean {module_name}:{apps[0]}?" if apps else ""
        raise Misconfigured(f"The module {module_name} has no App named {attribute}.{hint}")
    return app
