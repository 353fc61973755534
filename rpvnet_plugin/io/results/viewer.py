"""Where a Rerun recording goes: to a file, or to Rerun's web viewer on loopback."""

import os
import re
import socket
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...errors import InputError
from .output_folder import OutputFolder
from .record import Origin

HOST = "127.0.0.1"
ONLY_LOOPBACK = f"default-src 'self' {HOST}:* blob: data: 'unsafe-inline' 'unsafe-eval'"
LOOK = "hide_welcome_screen&theme=dark"
WEB_FONT = re.compile(rb"<link[^>]*https://fonts\.[^>]*>")


@contextmanager
def open_stream(source: Path, out: Path | None, port: int) -> Iterator[Any]:
    """Yield a recording to fill. Without `out`, it is served until the user interrupts."""
    try:
        import rerun
    except ImportError:
        raise InputError(
            'viewing needs Rerun; in the clone, run pip install -e ".[view]"'
        ) from None
    name = re.sub(r"\W", "-", source.resolve().name, flags=re.ASCII)  # Rerun warns of others
    stream = rerun.RecordingStream(f"rpvnet {name}")
    if out:
        if out.suffix != ".rrd":
            raise InputError(f"{out} cannot be a recording; give a name that ends in .rrd")
        with OutputFolder(out.parent, "view").writing(
            out.name, Origin(str(source.resolve()))
        ) as to:
            stream.save(to)
            yield stream
            stream.disconnect()
        return
    with socket.create_server((HOST, 0)) as probe:
        viewer_port = probe.getsockname()[1]
    try:
        front = ThreadingHTTPServer((HOST, port), type("Page", (_Page,), dict(port=viewer_port)))
    except OSError as error:
        raise InputError(f"cannot serve on port {port}: {error}; give another --port") from None
    with front:
        relay = stream.serve_relay(bind_ip=HOST, server_memory_limit="2GiB")
        rerun.serve_web_viewer(bind_ip=HOST, web_port=viewer_port, open_browser=False)
        threading.Thread(target=front.serve_forever, daemon=True).start()
        address = f"http://{HOST}:{front.server_port}/?{LOOK}&url={quote(relay, '')}"
        print(f"Open {address}\nOver ssh, forward both of its ports. Ctrl-C ends it.", flush=True)
        if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            webbrowser.open(address)
        try:
            yield stream
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
        finally:
            front.shutdown()


class _Page(BaseHTTPRequestHandler):
    """Passes on Rerun's own files, and has the browser keep them from reaching any other host."""

    port: int

    def do_GET(self) -> None:
        with closing(HTTPConnection(HOST, self.port)) as connection:
            connection.request("GET", self.path)
            answer = connection.getresponse()
            kind, content = answer.getheader("Content-Type", ""), answer.read()
        self.send_response_only(answer.status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Security-Policy", ONLY_LOOPBACK)
        self.end_headers()
        self.wfile.write(WEB_FONT.sub(b"", content) if "html" in kind else content)
