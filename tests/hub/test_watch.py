"""A cluster that runs for minutes forgets no version, so a stand-in server injects that."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from jupyter_xz.runtimes.kubernetes.api import Api
from jupyter_xz.runtimes.kubernetes.watch import Watch
from tests.support import wait_for


def pod(name, version):
    return {"metadata": {"name": name, "resourceVersion": version}}


class Forgetful(BaseHTTPRequestHandler):
    def do_GET(self):
        if "watch=true" not in self.path:
            name, version = self.server.lists.pop(0)
            reply = {"items": [pod(name, version)], "metadata": {"resourceVersion": version}}
        elif "resourceVersion=1&" in self.path:
            reply = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
        else:
            reply = {"type": "ADDED", "object": pod("later", "10")}
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode() + b"\n")


def test_a_watch_that_has_expired_lists_again_and_goes_on(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Forgetful) as server:
        server.lists = [("deleted-meanwhile", "1"), ("missed", "9")]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = {"server": f"http://127.0.0.1:{server.server_port}"}
        config = {
            "contexts": [{"name": "a", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": address}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        watch = Watch(Api(str(tmp_path / "config"), "a", "ml"), "pods")
        wait_for(lambda: set(watch.objects()) == {"missed", "later"}, 30)
        watch.close()
        server.shutdown()
