"""Opening a machine in the user's browser."""

import html
import os
import sys
import webbrowser
from urllib.parse import quote

from jupyter_xz.cli.output import Row
from jupyter_xz.client.discovery import ensure_hub
from jupyter_xz.specs.address import named_address
from jupyter_xz.specs.paths import write_private, xz_home


def signed_in(machine: Row) -> str:
    """The URL of a machine's IDE, with the token where this side has the server's."""
    address = named_address()
    if address is None:
        url, token = machine["url"], ensure_hub().token
    elif address.socket:  # inside a machine, whose user is signed in already
        url, token = machine["url"], ""
    else:
        url, token = f"{address.url.rstrip('/')}/{machine['ide_path']}", address.token
    return f"{url}lab" + (f"?token={quote(token)}" if token else "")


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
