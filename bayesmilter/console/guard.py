"""Who may use the console: the password, sessions, and the checks against other sites' requests.

Sessions live in this process, so logging out, a new password or a restart really ends them.
"""

import hmac
import logging
import math
import re
import secrets
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from bayesmilter.config import console_password
from bayesmilter.settings import ConsoleSettings, is_loopback

log = logging.getLogger(__name__)

_COOKIE = "bayesmilter"
_SESSION_SECONDS = 12 * 3600
_COOKIE_SECONDS = 30 * 86400
_MOST_SESSIONS = 200
_MAX_LOGIN_BYTES = 16 << 10
_FREE_GUESSES = 4
_LONGEST_WAIT = 60
_FORGIVEN_SECONDS = 3600
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@dataclass
class Guesses:
    """After a few wrong ones, each doubles the wait before the next is looked at."""

    wrong: int = 0
    last_at: float = 0.0

    def wait(self, now: float) -> float:
        if now > self.last_at + _FORGIVEN_SECONDS:
            self.wrong = 0
        if self.wrong <= _FREE_GUESSES:
            return 0
        pause = min(2 << min(self.wrong - _FREE_GUESSES, 10), _LONGEST_WAIT)
        return max(self.last_at + pause - now, 0)


@dataclass
class Session:
    password_hash: bytes
    ends_at: float
    token: str = field(default_factory=secrets.token_urlsafe)  # that each form sends back
    notices: list[str] = field(default_factory=list)  # for the next page
    # A browser that has logged in counts its own, so a stranger's guesses cannot lock it out.
    guesses: Guesses = field(default_factory=Guesses)

    def take_notices(self) -> list[str]:
        notices, self.notices = self.notices, []
        return notices


class Guard:
    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings = settings
        self._public = urlsplit(settings.url)
        self._sessions: dict[str, Session] = {}
        self._strangers = Guesses()
        self._lock = threading.Lock()

    def protect(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_with_headers)
        app.add_url_rule("/login", "login", self._log_in, methods=["GET", "POST"])
        app.add_url_rule("/logout", "logout", self._log_out, methods=["POST"])
        inner, prefix = app.wsgi_app, self._public.path.rstrip("/")

        def under_prefix(environ: dict[str, Any], start: Any) -> Iterable[bytes]:
            """A proxy may pass the prefix on or take it off."""
            if f"{environ['PATH_INFO']}/".startswith(f"{prefix}/"):
                environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(prefix) or "/"
            return inner(environ | {"SCRIPT_NAME": prefix}, start)

        app.wsgi_app = under_prefix  # type: ignore[method-assign,assignment]

    def _check(self) -> ResponseReturnValue | None:
        name = re.sub(r":\d*\Z", "", request.headers.get("Host", "")).strip("[]").lower()
        if not (is_loopback(name) or name == self._public.hostname):
            abort(400, "The console does not answer to this host name; set [console] url to it")
        is_safe = request.method in ("GET", "HEAD")
        if not (is_safe or self._is_from_own_page()):
            abort(403, "That came from another site. Behind a proxy, set [console] url")
        if request.endpoint in ("login", "style"):
            return None
        if not (session := self._session()):
            wanted = request.full_path.removesuffix("?") if is_safe else "/"
            return redirect(url_for("login", next=None if wanted == "/" else wanted), 303)
        g.session = session
        if not (is_safe or _are_same(request.form.get("token", ""), session.token)):
            abort(403, "That form is out of date. Go back, reload the page, and try again")
        return None

    def _is_from_own_page(self) -> bool:
        """Another port on this host is another site too. Only browsers send these fields."""
        if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            return False
        origin = request.headers.get("Origin")
        own = request.headers["Host"], re.sub(r":(443|80)\Z", "", self._public.netloc)
        return origin is None or origin.partition("://")[2].lower() in map(
            str.lower, filter(None, own)
        )

    def _session(self) -> Session | None:
        session = self._sessions.get(request.cookies.get(_COOKIE, ""))
        is_live = session is not None and time.monotonic() < session.ends_at
        return session if session and is_live and session.password_hash == self._hash() else None

    def _hash(self) -> bytes:
        return _hashed(console_password(self._settings))

    def _log_in(self) -> ResponseReturnValue:
        if request.method != "POST":
            return render_template("login.html")
        request.max_content_length = _MAX_LOGIN_BYTES
        given, right = _hashed(request.form.get("password", "").strip()), self._hash()
        with self._lock:
            known = self._sessions.get(request.cookies.get(_COOKIE, ""))
            guesses, now = known.guesses if known else self._strangers, time.monotonic()
            if wait := math.ceil(guesses.wait(now)):
                problem = f"Too many wrong passwords. Try again in {wait} seconds."
                return (
                    render_template("login.html", problem=problem),
                    429,
                    {"Retry-After": str(wait)},
                )
            if not hmac.compare_digest(given, right):
                guesses.wrong, guesses.last_at = guesses.wrong + 1, now
                log.warning("console: a wrong password, from %s", client())
                return render_template("login.html", problem="That is not the password."), 401
            self._sessions.pop(request.cookies.get(_COOKIE, ""), None)
            if len(self._sessions) >= _MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
            key = secrets.token_urlsafe()
            self._sessions[key] = Session(right, now + _SESSION_SECONDS)
        log.info("console: logged in, from %s", client())
        wanted = request.args.get("next", "")
        response = redirect(
            request.script_root + (wanted if _OWN_PAGE.fullmatch(wanted) else "/"), 303
        )
        response.set_cookie(
            _COOKIE,
            key,
            _COOKIE_SECONDS,
            path=request.script_root or "/",
            secure=self._public.scheme == "https"
            or request.headers.get("Origin", "")[:6] == "https:",
            httponly=True,
            samesite="Lax",
        )
        return response

    def _log_out(self) -> ResponseReturnValue:
        g.session.ends_at = 0
        return redirect(url_for("login"), 303)


def client() -> str:
    """For the log. Behind a proxy it is the proxy's word."""
    forwarded = request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip()
    return repr(forwarded[:60] or request.remote_addr)


def _hashed(password: str) -> bytes:
    return sha256(password.encode(errors="replace")).digest()


def _are_same(one: str, other: str) -> bool:
    return hmac.compare_digest(_hashed(one), _hashed(other))


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response
