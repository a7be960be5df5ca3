"""The HTTP endpoints for phones and the host link, and the middleware that limits guest uploads.

Phones get plain HTML, because Streamlit would rerun its script for every tap of a hundred players and
send megabytes of assets to all of them over one wireless network.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, StrictInt, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from pricing.game.classroom import screen, setup
from pricing.game.classroom.grading import snapshot_players
from pricing.game.classroom.room import Player, Room
from pricing.game.classroom.rooms import HOST_COOKIE, MAX_GUEST_UPLOAD_MB, RoomNotFoundError, Rooms
from pricing.model.scenario import Scenario
from pricing.tabular_io.writing import to_csv
from pricing.utils.errors import InputError

MAX_REQUEST_BYTES, COOKIE_MAX_AGE_SECONDS = 2000, 30 * 24 * 3600
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
_RATE_LIMIT_MESSAGE = "Too many wrong codes. Wait a minute."


class _JoinRequest(BaseModel):
    code: str
    name: str


class _MoveRequest(BaseModel):
    turn: StrictInt
    action: list[StrictInt]


def _build_response(
    version: str = "",
    html: str | None = None,
    seconds_left: float | None = None,
    error_message: str = "",
    status: int = 200,
) -> Response:
    return JSONResponse(
        {"version": version, "html": html, "seconds_left": seconds_left, "error": error_message}, status, _HEADERS
    )


def _normalize_code(raw_code: str) -> str:
    return re.sub("[^A-Z]", "", raw_code[:40].upper())


@lru_cache(maxsize=8)
def _build_download_csv(scenario: Scenario, seed: int, disclosure: str) -> bytes:
    return to_csv(
        setup.simulate_sales_history(scenario, seed)
        if disclosure == "history"
        else setup.build_demand_curve_table(scenario)
    )


class PhoneEndpoints:
    def __init__(self, rooms: Rooms) -> None:
        self.rooms = rooms

    def build_routes(self) -> list[Route]:
        return [
            Route("/host", self.handle_host_link),
            Route("/join", self.handle_page),
            Route("/join/phone.js", lambda _: Response(screen.SCRIPT, media_type="text/javascript")),
            Route("/join/phone.css", lambda _: Response(screen.STYLE, media_type="text/css")),
            Route("/join/view", self.handle_view),
            Route("/join/player", _make_post_endpoint(_JoinRequest, self.handle_join), methods=["POST"]),
            Route("/join/{code}", self.handle_page),
            Route("/join/{code}/move", _make_post_endpoint(_MoveRequest, self.handle_move), methods=["POST"]),
            Route("/join/{code}/data.csv", self.handle_download),
        ]

    def handle_host_link(self, request: Request) -> Response:
        """Store the key in a cookie and redirect, so that it does not stay in the projected address bar."""
        if not self.rooms.is_host(key := request.query_params.get("key", "")):
            return PlainTextResponse("This is not the host's link. `pricing class` prints it.", 403)
        response = RedirectResponse("/class", 303, _HEADERS)
        response.set_cookie(HOST_COOKIE, key, COOKIE_MAX_AGE_SECONDS, httponly=True, samesite="lax")
        return response

    def handle_page(self, request: Request) -> Response:
        """Serve the page without looking up the code, so that it does not disclose which rooms exist."""
        return HTMLResponse(screen.render_page(_normalize_code(request.path_params.get("code", ""))), headers=_HEADERS)

    def handle_view(self, request: Request) -> Response:
        query = request.query_params
        try:
            return self._build_view_response(request, _normalize_code(query.get("code", "")), query.get("version"))
        except InputError as error:
            return _build_response(error_message=str(error), status=409)

    def handle_join(self, request: Request, payload: _JoinRequest) -> Response:
        code, client_ip = _normalize_code(payload.code), request.client.host if request.client else ""
        if not self.rooms.can_attempt_join(client_ip):
            return _build_response(error_message=_RATE_LIMIT_MESSAGE, status=429)
        try:
            with self.rooms.lock_room(code) as room:
                # A client that already has a player keeps it.
                token = (
                    _get_token(request, code)
                    if room.find_player(_get_token(request, code))
                    else room.join_player(payload.name)
                )
        except RoomNotFoundError:
            self.rooms.record_wrong_code(client_ip)
            raise
        response = self._build_view_response(request, code, token=token)
        response.set_cookie(f"seat_{code}", token, COOKIE_MAX_AGE_SECONDS, path="/join", httponly=True, samesite="lax")
        return response

    def handle_move(self, request: Request, move: _MoveRequest) -> Response:
        code = _normalize_code(request.path_params["code"])
        with self._authenticate_player(request, code) as membership:
            if membership:
                membership[0].submit_move(membership[1], move.turn, move.action)
        return self._build_view_response(request, code)

    def handle_download(self, request: Request) -> Response:
        with self._authenticate_player(request, _normalize_code(request.path_params["code"])) as membership:
            if not membership or membership[0].settings.knows == "nothing":
                return PlainTextResponse("There is nothing to download.", 404)
        room = membership[0]
        disposition = {"Content-Disposition": f'attachment; filename="{room.settings.knows}.csv"'}
        return Response(
            _build_download_csv(room.scenario, room.seed, room.settings.knows), 200, _HEADERS | disposition, "text/csv"
        )

    @contextmanager
    def _authenticate_player(
        self, request: Request, code: str, token: str = ""
    ) -> Iterator[tuple[Room, Player] | None]:
        """Yield the locked room and player, or None for both a wrong code and a wrong token, to prevent enumeration."""
        token = token or _get_token(request, code)
        if not self.rooms.has_player(code, token):
            yield None
            return
        with self.rooms.lock_room(code) as room:
            player = room.find_player(token)
            yield (room, player) if player else None

    def _build_view_response(
        self, request: Request, code: str, client_version: str | None = None, token: str = ""
    ) -> Response:
        """Return the player's view. The HTML is omitted if `client_version` is current."""
        with self._authenticate_player(request, code, token) as membership:
            if not membership:
                return _build_response("join-form", screen.render_join_form(code))
            room, player = membership
            version = screen.compute_view_version(room, player)
            if version == client_version or room.phase != "revealed":
                return _build_response(
                    version,
                    None if version == client_version else screen.render_play_view(room, player),
                    room.seconds_left,
                )
            snapshots, grader = snapshot_players(room), self.rooms.get_grader(room)
        grader.grade_seasons(snapshots)
        if any(grader.get_costs(snapshot) is None for snapshot in snapshots):
            return _build_response("grading", screen.render_grading_notice())
        return _build_response(
            version,
            screen.render_results_view(
                next(snapshot for snapshot in snapshots if snapshot.id == player.id), snapshots, grader
            ),
        )


def _get_token(request: Request, code: str) -> str:
    return request.cookies.get(f"seat_{code}", "")


def _make_post_endpoint(
    model: Any, handler: Callable[[Request, Any], Response]
) -> Callable[[Request], Awaitable[Response]]:
    async def handle_post(request: Request) -> Response:
        # This prevents CSRF: a cross-origin page cannot send this content type without a preflight.
        if (
            request.headers.get("content-type") != "application/json"
            or not 0 < _get_content_length(request) <= MAX_REQUEST_BYTES
        ):
            return _build_response(error_message="That is no request of this game.", status=400)
        try:
            return await run_in_threadpool(handler, request, model.model_validate_json(await request.body()))
        except ValidationError:
            return _build_response(error_message="That is no request of this game.", status=400)
        except InputError as error:
            return _build_response(error_message=str(error), status=409)

    return handle_post


def _get_content_length(request: Request) -> float:
    """Return the declared Content-Length in bytes, or infinity if it is missing, invalid or overridden."""
    header = request.headers.get("content-length", "")
    return int(header) if header.isdecimal() and "transfer-encoding" not in request.headers else float("inf")


class GuestMiddleware:
    """Middleware that redirects guests from /class to /join and rejects their large uploads before reading them."""

    def __init__(self, app: ASGIApp, rooms: Rooms) -> None:
        self.app, self.rooms = app, rooms

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.app
        if scope["type"] == "http" and not self.rooms.is_host((request := Request(scope)).cookies.get(HOST_COOKIE)):
            is_large = (
                request.method in ("PUT", "POST") and _get_content_length(request) > 1.1 * MAX_GUEST_UPLOAD_MB * 2**20
            )
            if scope["path"].rstrip("/") == "/class":
                handler = RedirectResponse("/join", 303)
            elif is_large and not self.rooms.guests_may_compute:
                handler = PlainTextResponse("Large uploads are the host's alone.", 413)
        await handler(scope, receive, send)
