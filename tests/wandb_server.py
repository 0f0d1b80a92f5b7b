"""A stand-in for W&B's server on loopback, which keeps what it is sent and can be made to fail."""

import gzip
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SILENCE = "silence"


class Server(ThreadingHTTPServer):
    """`faults` gives an HTTP status, or SILENCE, for a kind of request or for "all" of them.

    The kinds are "metrics", "file", "artifact", and the names of GraphQL operations.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.requests, self.closing = {}, [], threading.Event()
        self.runs, self.exit_codes, self.history = defaultdict(dict), {}, defaultdict(dict)
        self.files, self.artifacts = set(), set()
        self.on_silence = lambda: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def axes(self, run):
        """The metric along the x-axis of each metric's chart. The keys are protobuf's numbers."""
        defined = json.loads(self.runs[run]["config"])["_wandb"]["value"]["m"]
        return {x.get("1") or x["2"]: defined[x["5"] - 1]["1"] for x in defined if "5" in x}

    def stream(self, run, sent):
        chunk = sent.get("files", {}).get("wandb-history.jsonl", {"content": [], "offset": 0})
        self.history[run] |= dict(enumerate(map(json.loads, chunk["content"]), chunk["offset"]))
        if sent.get("complete"):
            self.exit_codes[run] = sent["exitcode"]
        return {}

    def answer(self, operation, given):
        match operation:
            case "UpsertBucket":
                name = given.get("name") or given["id"]
                self.runs[name] |= {k: x for k, x in given.items() if x is not None}
                project = {"name": self.runs[name]["project"], "entity": {"name": "team"}}
                return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
            case "CreateRunFiles":
                files = [{"name": x, "uploadUrl": f"{self.url}/file/{x}"} for x in given["files"]]
                return {"createRunFiles": {"uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                artifact = {"id": given["input"]["artifactCollectionName"], "state": "PENDING"}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest" | "UpdateArtifactManifest":
                manifest = {"id": "manifest", "file": {"uploadUrl": f"{self.url}/artifact/list"}}
                return {operation[0].lower() + operation[1:]: {"artifactManifest": manifest}}
            case "CreateArtifactFiles":
                urls = (f"{self.url}/artifact/{x['name']}" for x in given["input"]["artifactFiles"])
                edges = [{"node": {"uploadUrl": url, "artifact": {"id": "id"}}} for url in urls]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                self.artifacts.add(given["artifactID"])
        viewer = {"id": "me", "entity": "team", "username": "me", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}, "project": None}


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.body()
        if self.admitted(self.path.split("/")[1]):
            self.server.files.add(self.path.rpartition("/")[2])
            self.reply(200, {})

    def do_POST(self):
        body = self.body()
        if self.path.endswith("/file_stream"):
            if self.admitted("metrics"):
                self.reply(200, self.server.stream(self.path.split("/")[-2], json.loads(body)))
        elif self.path == "/graphql":
            sent = json.loads(body)
            operation = re.search(r"(?:query|mutation) (\w+)", sent["query"])[1]
            if self.admitted(operation):
                self.reply(200, {"data": self.server.answer(operation, sent.get("variables"))})
        elif self.admitted(self.path):
            self.reply(200, {})

    def body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def admitted(self, kind):
        self.server.requests.append(kind)
        fault = self.server.faults.get(kind, self.server.faults.get("all"))
        if fault == SILENCE:
            self.server.on_silence()
            self.server.closing.wait()
        elif fault is not None:
            self.reply(fault, {"errors": [{"message": self.responses[fault][0]}]})
        return fault is None

    def reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
