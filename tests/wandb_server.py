"""Just enough of a wandb server, on loopback, for a run to start and finish."""

import gzip
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        server, data = self.server, {}
        server.requests.append(self.path)
        down = server.down
        if not down and self.path == "/graphql":
            data = self._answer(json.loads(body))
        elif not down and self.path.endswith("file_stream"):
            server.streamed += body
        refused = data is None
        content = json.dumps({"errors": [{"message": "not in this mock"}]} if refused else {"data": data}).encode()
        self.send_response(503 if down else 400 if refused else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _answer(self, request):
        given = request.get("variables") or {}
        if "upsertBucket" in request["query"]:
            self.server.runs.append(given)
            project = {"id": "p", "name": given.get("project"), "entity": {"id": "e", "name": "team"}}
            return {"upsertBucket": {"bucket": {"id": "b", "name": given.get("name"), "project": project}}}
        if "viewer" in request["query"]:
            return {"viewer": {"id": "u", "entity": "team", "username": "me", "flags": "{}", "teams": {"edges": []}}}
        return None if re.search("Artifact|RunFiles", request["query"]) else {}  # it stores no files

    def log_message(self, *args):
        pass


@contextmanager
def serving():
    """While `down` is set, it answers 503."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.runs, server.streamed, server.down = [], [], b"", False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
