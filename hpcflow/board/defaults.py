"""Sets what TensorBoard has no option for: "Reload data", or a live run looks frozen, and no smoothing of figures."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from werkzeug import Response

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

# Its page keeps its settings in the browser. A user's own choice stands.
_SCRIPT = """try {
  const key = "_tb_global_settings";
  const ours = {autoReload: true, scalarSmoothing: 0};
  localStorage.setItem(key, JSON.stringify({...ours, ...JSON.parse(localStorage.getItem(key))}));
} catch {}
"""
_NAME = "hpcflow-defaults.js"


def with_our_defaults(application: "WSGIApplication") -> "WSGIApplication":
    def serve(environ: "WSGIEnvironment", start_response: "StartResponse") -> Iterable[bytes]:
        path = environ.get("PATH_INFO")
        if path == f"/{_NAME}":
            return Response(_SCRIPT, mimetype="text/javascript")(environ, start_response)
        if path != "/":
            return application(environ, start_response)
        page = Response.from_app(application, environ | {"HTTP_ACCEPT_ENCODING": "identity"}, buffered=True)
        page.set_data(page.get_data().replace(b"<script ", f'<script src="{_NAME}"></script><script '.encode(), 1))
        return page(environ, start_response)

    return serve
