"""The read-only dashboard: a static page, and the JSON that it asks for. `monitoring.server` decides who may ask."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from rflow.errors import RflowError, UserError
from rflow.ops.dashboard.api import Api, Query
from rflow.ops.inspect.hashes import without_invisibles
from rflow.ops.monitoring.monitor import Monitor
from rflow.schemas.masking.redaction import Redactor

STATIC = Path(__file__).with_name("static")
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Trusted types make the browser itself refuse any script that turns text into markup.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def mount(app: web.Application, monitor: Monitor) -> None:
    api = Api(monitor)
    app.cleanup_ctx.append(lambda _: api.throughput.sampling())
    app.router.add_get("/", _file(STATIC / "index.html"))
    for path in (*STATIC.glob("*.css"), *STATIC.glob("*.js")):
        app.router.add_get(f"/static/{path.name}", _file(path))
    lists = (api.workflows, api.runs, api.approvals, api.alarms, api.correlations, api.throttles)
    for answer in (api.status, api.run, api.why, *lists):
        app.router.add_get(f"/api/{answer.__name__}", _json(answer, api.project.redactor))


def _file(path: Path) -> Handler:
    text = path.read_text(encoding="utf-8")

    async def serve(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=CONTENT_TYPES[path.suffix], headers=HEADERS)

    return serve


def _json(answer: Callable[[Query], Awaitable[object]], redactor: Redactor) -> Handler:
    async def serve(request: web.Request) -> web.Response:
        # Another site cannot read an answer, but could spend the database's time and the node's quota on it.
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return _response({"error": "only the dashboard's own page may ask this"}, 403)
        try:
            return _response(await answer(_checked(request.query)), 200)
        except RflowError as error:
            return _response({"error": redactor.text(str(error))}, 400 if isinstance(error, UserError) else 503)

    return serve


def _checked(query: Query) -> Query:
    cleaned = {name: without_invisibles(value) for name, value in query.items()}
    if unprintable := [name for name, value in cleaned.items() if not value.isprintable()]:
        raise UserError(f"{unprintable[0]} holds a character that is not printable")
    return {name: value for name, value in cleaned.items() if value}


def _response(document: object, status: int) -> web.Response:
    body = msgspec.json.encode(document)
    return web.Response(body=body, status=status, content_type="application/json", headers=HEADERS)
