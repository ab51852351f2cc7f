"""Opening a machine or a TensorBoard in the user's browser."""

import html
import os
import sys
import webbrowser
from urllib.parse import quote

from jupyter_xz.client.discovery import ensure_hub
from jupyter_xz.specs.address import named_address
from jupyter_xz.specs.paths import write_private, xz_home


def signed_in(url: str, path: str) -> str:
    """The URL of a page that the hub serves at `path`, with the token where this side has it."""
    address = named_address()
    if address is None:
        token = ensure_hub().token
    elif address.socket:  # inside a machine, whose user is signed in already
        token = ""
    else:
        url, token = f"{address.url.rstrip('/')}/{path}", address.token
    return url + (f"?token={quote(token)}" if token else "")


def open_in_browser(url: str) -> None:
    """It goes by way of a private file, since other users can read a browser's arguments."""
    screen = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ)
    if screen and sys.stdout.isatty():
        xz_home().mkdir(mode=0o700, parents=True, exist_ok=True)
        page = xz_home() / "open.html"
        write_private(
            page, f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">'.encode()
        )
        webbrowser.open(page.as_uri())
