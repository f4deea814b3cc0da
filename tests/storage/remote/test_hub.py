"""hf:// URLs, on a mock of the Hugging Face Hub."""

import json
import shutil

import pytest

from benchmarks.server import Handler, Server, etag
from tests.support import evaluated, joined, module, same

REPOSITORY = "datasets/owner/pets"


class HubHandler(Handler):
    def answer(self, name, query):
        root = self.server.root
        if not name.startswith("api/"):
            self.send_file(root / name.removeprefix(f"{REPOSITORY}/resolve/main/"))
        elif "/tree/main" in name:
            folder = root / name.partition("/tree/main")[2].strip("/")
            if not folder.is_dir():
                self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})
                return
            paths = folder.rglob("*") if query.get("recursive", "").lower() == "true" else folder.iterdir()
            self.reply(200, json.dumps([self.details(path) for path in paths]).encode())
        else:
            self.reply(200, json.dumps({"id": "owner/pets", "sha": "0" * 40}).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(404, b"")

    def details(self, path):
        details = {"path": path.relative_to(self.server.root).as_posix(), "oid": etag(path).strip('"')}
        return details | ({"type": "directory"} if path.is_dir() else {"type": "file", "size": path.stat().st_size})


@pytest.mark.slow
def test_shards_on_the_hub_take_one_request_a_sample_and_follow_changes(bucket):
    with Server(bucket, handler=HubHandler).on_thread() as hub:
        options = {"endpoint": hub.url, "token": False}
        loader = module(valid=f"hf://{REPOSITORY}/tars/*.tar", storage_options=options).val_dataloader()
        opened = hub.counts()
        assert same(joined(loader), evaluated(bucket / "tars"))
        epoch = hub.counts().since(opened)
        assert epoch.requests <= 36 + 2
        assert epoch.bytes == sum(path.stat().st_size for path in bucket.rglob("*.jpg"))

        shutil.copyfile(bucket / "tars/3.tar", bucket / "tars/0.tar")
        with pytest.raises(ValueError, match="has changed"):
            list(loader)
        assert same(evaluated(f"hf://{REPOSITORY}/tars", storage_options=options), evaluated(bucket / "tars"))
