"""The style sheets, the script and the icons."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import Request, Response

from orderloom.errors import NotFound
from orderloom.web.console.routers import Console

_FOLDER = Path(__file__).with_name("static")
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def add_pages(console: Console) -> None:
    @console.public.get("/static/{name}")
    async def send_asset(request: Request, name: str) -> Response:
        if name not in _assets():
            raise NotFound("The console has no such file")
        content = _assets()[name]
        tag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
        headers = {"ETag": tag, "Cache-Control": "no-cache"}
        if request.headers.get("if-none-match") == tag:
            return Response(None, 304, headers)
        return Response(content, 200, headers, _MEDIA_TYPES[Path(name).suffix])


@cache
def _assets() -> dict[str, bytes]:
    files = (file for file in _FOLDER.iterdir() if file.suffix in _MEDIA_TYPES)
    return {file.name: file.read_bytes() for file in files}
