"""The page's server. It listens on 127.0.0.1 alone, and answers only the holder of its token."""

import hmac
import io
import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any, Self

import flask
from werkzeug import serving

from longway.data.inputs.decoding import sounds
from longway.errors import LongwayError
from longway.teaching.material import Item
from longway.teaching.page.session import Session
from longway.teaching.teacher import Teacher

_HOST = "127.0.0.1"
_SIDE, _RATE = 768, 32_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(teacher: Teacher, token: str, busy: threading.Lock) -> flask.Flask:
    """Every address begins with `token`. Inputs are asked for by number, and never by path."""
    session, material = Session(teacher), teacher.material
    app = flask.Flask(__name__, static_url_path=f"/{token}/static")
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=2**20)
    actions: dict[str, Callable[[dict[str, Any]], None]] = {
        "answer": lambda sent: session.answer(sent.get("positions")),
        "undo": lambda sent: session.undo(),
        "finish": lambda sent: session.finish(),
        "resume": lambda sent: session.resume(),
        "check": lambda sent: session.check(),
    }

    @app.before_request
    def guard() -> None:
        request = flask.request
        own_origin = f"http://{request.host}"
        if not hmac.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            flask.abort(403, "Open the whole address that longway teach has printed.")
        if request.headers.get("Origin", own_origin) != own_origin:
            flask.abort(403, "This page takes no request from another site.")

    @app.after_request
    def restrict(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(LongwayError)
    def explain(error: LongwayError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.get(f"/{token}/")
    def page() -> flask.Response:
        return app.send_static_file("page.html")

    @app.get(f"/{token}/state")
    def state() -> dict[str, Any]:
        with busy:
            return session.state()

    @app.post(f"/{token}/<any({', '.join(actions)}):action>")
    def act(action: str) -> dict[str, Any]:
        sent = flask.request.get_json()
        with busy:
            if not isinstance(sent, dict) or sent.get("turn") != session.turn:
                raise LongwayError("The page was out of date, so nothing was changed. Try again.")
            actions[action](sent)
            return session.state()

    @app.get(f"/{token}/input/<int:row>/<int:which>")
    def media(row: int, which: int) -> flask.Response:
        if row >= len(material.train) or which >= len(material.inputs):
            flask.abort(404)
        shown = material.show(Item(row, list(material.inputs)[which]))
        if shown.sound is not None:
            wav = io.BytesIO(sounds.encoded(shown.sound(_RATE), _RATE, "WAV"))
            return flask.send_file(wav, "audio/wav")  # in ranges, so that one can seek
        if shown.picture is None:
            flask.abort(404)
        shown.picture.thumbnail((_SIDE, _SIDE))
        shown.picture.save(stream := io.BytesIO(), "PNG")
        return flask.Response(stream.getvalue(), mimetype="image/png")

    return app


class _Quiet(serving.WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """A line for each request would bury the address, and repeat its token."""


class Page:
    """Holds a port from the start, and serves the page on it once there is a run to teach."""

    def __init__(self, port: int = 0) -> None:
        try:
            self._socket = socket.create_server((_HOST, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise LongwayError(
                f"the port {port} cannot be used: {cause}. Choose another."
            ) from None
        self._token = secrets.token_urlsafe(24)
        self.address = f"http://{_HOST}:{self._socket.getsockname()[1]}/{self._token}/"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def serve(self, teacher: Teacher, ready: Callable[[str], object]) -> None:
        """Until Ctrl-C or SIGTERM. Then the run is brought up to date with the answers.

        Args:
            ready: called with the address, once the first question is known.
        """
        busy = threading.Lock()
        app = create_app(teacher, self._token, busy)
        server = serving.make_server(
            _HOST, 0, app, threaded=True, request_handler=_Quiet, fd=self._socket.fileno()
        )
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            ready(self.address)
            server.serve_forever()
        except KeyboardInterrupt:
            server.server_close()
        finally:
            signal.signal(signal.SIGTERM, before)
        busy.acquire()  # for good: a request that is still waiting must not change the run
        teacher.settle()
