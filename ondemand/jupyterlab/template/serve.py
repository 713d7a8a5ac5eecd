"""Runs JupyterLab behind Open OnDemand's proxy: for the job's owner only, and without downloads."""

import json
import mimetypes
import os
import pwd
import sys
from collections.abc import Awaitable
from inspect import isawaitable
from pathlib import Path
from urllib.parse import urlsplit

from jupyter_server.auth import Authorizer, IdentityProvider, User
from jupyter_server.auth.login import LoginFormHandler
from jupyter_server.base.handlers import JupyterHandler
from jupyterlab.labapp import LabApp
from tornado.web import RequestHandler, StaticFileHandler

OWNER = pwd.getpwuid(os.getuid()).pw_name

# Without allow-downloads, the browser saves nothing that a page offers, such as a link in a cell.
PAGE_POLICY = (
    "frame-ancestors 'self'; "
    "sandbox allow-forms allow-modals allow-popups allow-same-origin allow-scripts"
)


class Login(LoginFormHandler):
    def check_xsrf_cookie(self) -> None:
        """OnDemand's own page posts the token, and has no cookie of Jupyter's."""


class OwnerOnly(IdentityProvider):
    """Asks for the token, and for the owner's name from the proxy.

    Neither would do alone: a token can be passed on, and a user who can log in on the proxy's host
    can send any name.
    """

    async def get_user(self, handler: RequestHandler) -> User | None:
        headers = handler.request.headers
        if headers.get("X-Forwarded-User") != OWNER:
            return None
        # Otherwise a page of another site could use the owner's cookies.
        portal = headers.get("X-Forwarded-Host", "").split(",")[0]
        if "Origin" in headers and urlsplit(headers["Origin"]).netloc != portal:
            return None
        user: User | None | Awaitable[User | None] = super().get_user(handler)
        return await user if isawaitable(user) else user


class NoDownloads(Authorizer):
    """Refuses a file as such, or converted, except for a picture that a notebook shows."""

    def is_authorized(
        self, handler: JupyterHandler, user: User, action: str, resource: str
    ) -> bool:
        if isinstance(handler, StaticFileHandler):
            kind = mimetypes.guess_type(handler.request.path)[0] or ""
            return kind.startswith("image/") and "download" not in handler.request.arguments
        return resource != "nbconvert" or handler.request.path.endswith("/api/nbconvert")


def options(form: dict[str, str]) -> list[str]:
    """As a command line, which outranks the user's own settings. No other process sees it."""
    port, token = os.environ.pop("JUPYTER_PORT"), os.environ.pop("JUPYTER_TOKEN")
    if not token:
        sys.exit("sguard: connection.yml has no password")
    settings = {
        "ServerApp.ip": os.environ["SGUARD_ADDRESS"],
        "ServerApp.port": port,
        "ServerApp.port_retries": 0,
        "ServerApp.base_url": f"/node/{os.environ['SLURMD_NODENAME']}/{port}/",
        "ServerApp.root_dir": Path.home() / Path(form.get("work_dir", "").strip()).expanduser(),
        "ServerApp.open_browser": False,
        # Jupyter would compare the origin with this node's name. OwnerOnly checks it instead.
        "ServerApp.allow_remote_access": True,
        "ServerApp.allow_origin_pat": ".*",
        "ServerApp.identity_provider_class": "__main__.OwnerOnly",
        "ServerApp.authorizer_class": "__main__.NoDownloads",
        "ServerApp.tornado_settings": {"headers": {"Content-Security-Policy": PAGE_POLICY}},
        "IdentityProvider.token": token,
        "IdentityProvider.login_handler_class": "__main__.Login",
    }
    return [f"--{name}={value}" for name, value in settings.items()]


if __name__ == "__main__":
    LabApp.launch_instance(options(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))))
