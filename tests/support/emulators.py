"""Serves one emulator on loopback and prints its port: `python emulators.py s3|gcs|webdav`.

Each has a thin layer in front, for a guarantee that the real service gives and the emulator lacks.
"""

import logging
import sys
import threading
from functools import partial
from http import HTTPStatus
from http.server import HTTPServer
from pathlib import Path
from urllib.parse import unquote

LOOPBACK = "127.0.0.1"
BUCKET = "bucket"
GCS_PAGE = 1000


def one_at_a_time(app, applies):
    """These emulators check that a name is free and then take it, as two steps."""
    lock = threading.Lock()

    def serialised(environ, start_response):
        if not applies(environ):
            return app(environ, start_response)
        with lock:
            return list(app(environ, start_response))

    return serialised


def serve_wsgi(app):
    from cheroot.wsgi import Server

    server = Server((LOOPBACK, 0), app, numthreads=32, request_queue_size=256, timeout=120)
    server.keep_alive_conn_limit = None
    server.prepare()
    print(server.bind_addr[1], flush=True)
    server.serve()


def s3():
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.moto_server.werkzeug_app import create_backend_app
    from moto.s3.models import s3_backends

    moto = create_backend_app("s3")
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    backend.create_bucket(BUCKET, "us-east-1")

    def app(environ, start_response):
        environ["RAW_URI"] = environ["REQUEST_URI"]  # Without it, moto decodes names twice.
        # moto ignores the condition on copies.
        if "HTTP_X_AMZ_COPY_SOURCE" in environ and "HTTP_IF_NONE_MATCH" in environ:
            _, bucket, key = unquote(environ["REQUEST_URI"]).split("/", 2)
            if backend.get_object(bucket, key):
                start_response("412 Precondition Failed", [("Content-Length", "0")])
                return []
        return moto(environ, start_response)

    # Its listings also fail if another thread adds a key meanwhile.
    serve_wsgi(one_at_a_time(app, lambda environ: True))


def gcs():
    from gcp_storage_emulator.handlers import buckets, objects
    from gcp_storage_emulator.server import HANDLERS, RequestHandler
    from gcp_storage_emulator.storage import Storage

    def create_only(handle):
        def guarded(request, response, storage):
            if request.query.get("ifGenerationMatch") == ["0"]:
                body = request.data
                if "upload_id" in request.query:
                    name = storage.resumable.get(request.query["upload_id"][0], {}).get("name")
                else:
                    name = request.params.get("dest_object_id") or body.get("meta", body)["name"]
                if name in storage.objects.get(BUCKET, {}):
                    response.status = HTTPStatus.PRECONDITION_FAILED
                    return response.json({"error": {"code": 412, "message": "conditionNotMet"}})
            return handle(request, response, storage)

        return guarded

    def rewrite(request, response, storage):
        metadata = request.data.get("metadata")
        objects.rewrite(request, response, storage)
        if response.status == HTTPStatus.OK:
            storage.objects[BUCKET][request.params["dest_object_id"]]["metadata"] = metadata

    def upload_part(request, response, storage):
        objects.upload_partial(request, response, storage)
        if response.status == HTTPStatus.BAD_REQUEST and "start" in response._content:
            # GCS ignores a part that it already has, and says how far the upload has come.
            objects._resumable_incomplete(response, storage, request.query["upload_id"][0])

    def paged(request, response, storage):
        def page(listing):
            start = int(request.query.get("pageToken", [0])[0])
            stop = start + int(request.query.get("maxResults", [GCS_PAGE])[0])
            lists = {name: listing[name] for name in ("items", "prefixes")}
            more = {"nextPageToken": str(stop)} if max(map(len, lists.values())) > stop else {}
            reply({name: values[start:stop] for name, values in lists.items()} | more)

        reply, response.json = response.json, page
        objects.ls(request, response, storage)

    layers = {
        objects.insert: create_only(objects.insert),
        objects.upload_partial: create_only(upload_part),
        objects.rewrite: create_only(rewrite),
        objects.ls: paged,
    }
    for _, methods in HANDLERS:
        methods.update({method: layers.get(old, old) for method, old in methods.items()})

    storage = Storage(use_memory_fs=True, data_dir=str(Path.cwd()))
    storage._write_config_to_file = lambda: None  # It would dump every object after each write.
    buckets.create_bucket(BUCKET, storage)
    HTTPServer.request_queue_size = 256
    server = HTTPServer((LOOPBACK, 0), partial(RequestHandler, storage))
    print(server.server_port, flush=True)
    server.serve_forever()


def webdav():
    from wsgidav.wsgidav_app import WsgiDAVApp

    app = WsgiDAVApp(
        {
            "provider_mapping": {"/": str(Path.cwd())},
            "simple_dc": {"user_mapping": {"*": True}},
            "logging": {"enable": False},
        }
    )
    serve_wsgi(one_at_a_time(app, lambda environ: environ["REQUEST_METHOD"] == "MOVE"))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    {"s3": s3, "gcs": gcs, "webdav": webdav}[sys.argv[1]]()
