"""A stand-in hub with the real one's two routes: a revision's tree, and its files behind a redirect."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "acme/tiny"
COMMIT, NEXT_COMMIT = "a" * 40, "b" * 40


def safetensors(data=b"weights!" * 100):
    header = json.dumps({"w": {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


def _entry(path, content):
    git_id = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    large = {"lfs": {"oid": hashlib.sha256(content).hexdigest()}} if path.endswith((".safetensors", ".gguf")) else {}
    return {"type": "file", "path": path, "size": len(content), "oid": git_id} | large


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, (path, _, query) = self.server, unquote(self.path).partition("?")
        hub.requests.append((path, self.headers["Range"], self.headers["Authorization"]))
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
            return
        match path.split("/")[1:]:
            case ["api", "models", _, _, "revision", _]:
                self.answer(200, json.dumps({"sha": COMMIT}).encode())
            case ["api", "models", _, _, "tree", commit] if commit in hub.revisions:
                entries = [_entry(*item) | hub.listed_as.get(item[0], {}) for item in hub.revisions[commit].items()]
                link = {} if "cursor" in query else {"Link": f'<https://hub.invalid{path}?cursor=1>; rel="next"'}
                self.answer(200, json.dumps(entries[:1] if link else entries[1:]).encode(), link)
            case [_, _, "resolve", commit, *name]:
                self.answer(302, headers={"Location": f"{hub.storage}/stored/{commit}/{'/'.join(name)}"})
            case ["stored", commit, *name] if "/".join(name) in hub.revisions.get(commit, {}):
                self.send_file(hub.served_as.get("/".join(name)) or hub.revisions[commit]["/".join(name)])
            case _:
                self.answer(404)

    def send_file(self, content):
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        self.answer(206 if start else 200, content[start:], cut=self.server.cut_after)

    def answer(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut][: len(body) // 2])
        if self.path.endswith(".gguf"):
            self.server.is_flowing.wait()
        self.wfile.write(body[:cut][len(body) // 2 :])

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, files, address="127.0.0.1"):
        super().__init__((address, 0), _Handler)
        self.url, self.storage = f"http://{address}:{self.server_port}", ""
        self.revisions, self.requests = {COMMIT: files}, []
        self.token = self.cut_after = None
        self.listed_as, self.served_as = {}, {}
        self.is_flowing = threading.Event()  # clear it to hold a GGUF file halfway
        self.is_flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.is_flowing.set()
        self.shutdown()
        self.server_close()
