"""`GET /playground`, and the files that the page loads."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response

router = APIRouter(include_in_schema=False)

_FILES = {each.name: each for each in (files("gadserve.integration.api") / "playground").iterdir()}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self'; img-src data:; form-action 'none'",
}


@router.get("/playground", name="playground")
async def page() -> Response:
    return await page_file("index.html")


@router.get("/playground/{name}", name="playground_file")
async def page_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, "The playground has no such file.")
    return Response(_FILES[name].read_bytes(), 200, _HEADERS, _TYPES[PurePath(name).suffix])
