"""Runs JupyterLab behind Open OnDemand's proxy, for the job's owner only and without downloads."""

import json
import os
import pwd
import sys
from pathlib import Path
from typing import Any

from jupyter_server.auth import Authorizer, User
from jupyter_server.auth.login import LoginFormHandler
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.serverapp import ServerApp
from jupyterlab.labapp import LabApp
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, RequestHandler, StaticFileHandler

OWNER = pwd.getpwuid(os.getuid()).pw_name

# Those that a browser shows. It would save any other, such as a TIFF.
PICTURES = (".gif", ".jpeg", ".jpg", ".png", ".svg", ".webp")

# Without allow-downloads, the browser saves nothing that a page offers, such as a link in a cell.
# The comma begins a second policy, to which Jupyter appends its stricter sandbox for users' files.
# Within one policy, the browser would ignore that sandbox.
PAGE_POLICY = (
    "sandbox allow-forms allow-modals allow-popups allow-same-origin allow-scripts, "
    "frame-ancestors 'self'"
)


class Refusal(RequestHandler):
    """Short, because every reply counts towards the owner's console limit."""

    def check_xsrf_cookie(self) -> None:
        """It would refuse a form first, without the reason."""

    def prepare(self) -> None:
        self.set_status(403)
        self.finish("sguard: only the owner of this session can open it.\n")


class OwnerOnly(Router):
    """Passes on a request only if the proxy names the owner. Jupyter then asks for its token.

    Neither would do alone: a token can be passed on, and a user who can log in on the proxy's host
    can send any name. As a router, this also covers the pages that Jupyter serves without a login.
    """

    def __init__(self, jupyter: Application) -> None:
        self.jupyter = jupyter

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> HTTPMessageDelegate:
        headers = request.headers
        if headers.get("X-Forwarded-User") != OWNER:
            return self.jupyter.get_handler_delegate(request, Refusal)
        # Jupyter refuses other sites' pages by comparing their origin with Host, which the proxy
        # has replaced with this node's name.
        headers["Host"] = headers.get("X-Forwarded-Host", request.host).split(",")[0]
        return self.jupyter.find_handler(request, **kwargs)


class Login(LoginFormHandler):
    def check_xsrf_cookie(self) -> None:
        """OnDemand's own page posts the token, and has no cookie of Jupyter's."""


class NoDownloads(Authorizer):
    """Refuses a file as such, or converted, except for a picture that a notebook shows."""

    def is_authorized(
        self, handler: JupyterHandler, user: User, action: str, resource: str
    ) -> bool:
        request = handler.request
        if isinstance(handler, StaticFileHandler):
            return request.path.lower().endswith(PICTURES) and "download" not in request.arguments
        # JupyterLab asks for the list of formats as it starts.
        return resource != "nbconvert" or request.path == f"{handler.base_url}api/nbconvert"


class Server(ServerApp):
    def init_webapp(self) -> None:
        self.tornado_settings["headers"] = {"Content-Security-Policy": PAGE_POLICY}
        # JupyterLab's own scripts count towards the console limit too.
        self.tornado_settings["compress_response"] = True
        super().init_webapp()

    def init_httpserver(self) -> None:
        super().init_httpserver()
        self.http_server.request_callback = OwnerOnly(self.web_app)


def options(work_dir: str) -> list[str]:
    """As a command line, which outranks the user's own settings. No other process sees it."""
    port, token = os.environ.pop("JUPYTER_PORT"), os.environ.pop("JUPYTER_TOKEN")
    if not token:
        sys.exit("sguard: connection.yml has no password")
    if "SGUARD_ADDRESS" not in os.environ:
        sys.exit("sguard: this job has no firewall. Choose a sensitive class.")
    settings = {
        "ServerApp.ip": os.environ["SGUARD_ADDRESS"],
        "ServerApp.port": port,
        "ServerApp.port_retries": 0,
        "ServerApp.base_url": f"/node/{os.environ['SLURMD_NODENAME']}/{port}/",
        "ServerApp.root_dir": Path.home() / Path(work_dir.strip()).expanduser(),
        "ServerApp.open_browser": False,
        "ServerApp.allow_remote_access": True,
        "ServerApp.identity_provider_class": "jupyter_server.auth.PasswordIdentityProvider",
        "ServerApp.authorizer_class": "__main__.NoDownloads",
        "PasswordIdentityProvider.token": token,
        "PasswordIdentityProvider.hashed_password": "",
        "PasswordIdentityProvider.login_handler_class": "__main__.Login",
    }
    return [f"--{name}={value}" for name, value in settings.items()]


if __name__ == "__main__":
    form = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    LabApp.serverapp_class = Server
    LabApp.launch_instance(options(form.get("work_dir") or ""))
