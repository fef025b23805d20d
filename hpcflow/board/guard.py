"""Lets through only those who have the token."""

import hmac
from collections.abc import Iterable
from typing import TYPE_CHECKING

from werkzeug import Request, Response
from werkzeug.utils import redirect

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment


def guarded(application: "WSGIApplication", token: str) -> "WSGIApplication":
    def matches(offered: str | None) -> bool:
        return hmac.compare_digest((offered or "").encode(errors="replace"), token.encode())

    def guard(environ: "WSGIEnvironment", start_response: "StartResponse") -> Iterable[bytes]:
        request = Request(environ, shallow=True)
        # Cookies are shared by all ports of a host, so two servers need two names.
        cookie = f"hpcflow-{environ['SERVER_PORT']}"
        if matches(request.args.get("token")) and request.path == "/":
            # TensorBoard's own requests carry no token, and the address bar should not keep it.
            response = redirect("./")
            response.set_cookie(cookie, token, httponly=True, samesite="Lax")
            return response(environ, start_response)
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if any(map(matches, (request.cookies.get(cookie), request.args.get("token"), bearer))):
            return application(environ, start_response)
        refusal = Response("Open the whole URL that `hpcflow tensorboard` printed, with its token.\n", 403)
        return refusal(environ, start_response)

    return guard
