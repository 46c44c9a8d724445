"""The blobs of each caller's jobs, which stay in scratch so that its next jobs need not send them.

Callers share none, so one cannot learn or change what another has sent.
"""

import os
import threading
from collections import defaultdict
from dataclasses import dataclass

from xxhash import xxh3_128

from unskew.caller.blobs import Blob
from unskew.driver.files import ScratchFiles
from unskew.errors import storage_errors
from unskew.scratch_paths import Extent

# Of a caller's blobs that no job is using. Those of the job that ended last stay in any case.
MOST_IDLE_BYTES = 1 << 30


@dataclass(eq=False)
class StoredBlob:
    caller: str
    digest: str
    extent: Extent
    jobs: int = 1


class BlobStore:
    def __init__(self, scratch: str, files: ScratchFiles) -> None:
        self._scratch, self._files = scratch, files
        self._lock = threading.Lock()
        # By caller and digest, the longest unused first.
        self._kept: dict[str, dict[str, StoredBlob]] = defaultdict(dict)

    def hold(self, blob: Blob) -> StoredBlob:
        """Reads its chunks only if it is new. `release` must follow."""
        with self._lock:
            kept = self._kept[blob.caller]  # which `drop` may take away meanwhile
            if stored := kept.get(blob.digest):
                stored.jobs += 1
                return stored
        # Never the name of a removed one, since nodes store nothing in a removed folder.
        path = f"{self._scratch}/blob-{os.urandom(8).hex()}/data"
        stored = StoredBlob(blob.caller, blob.digest, Extent(path, 0, blob.size))
        try:
            digest = _write(path, blob)
        except BaseException:
            self._remove([stored])
            raise
        with self._lock:
            if digest == blob.digest:  # or else another thread of the caller was changing it
                kept.setdefault(digest, stored)
        return stored

    def release(self, held: list[StoredBlob]) -> None:
        """The blobs of one job."""
        if not held:
            return
        with self._lock:
            kept = self._kept.get(held[0].caller, {})
            for stored in held:
                stored.jobs -= 1
                if kept.get(stored.digest) is stored:
                    kept[stored.digest] = kept.pop(stored.digest)
            unwanted = [each for each in held if not each.jobs and each not in kept.values()]
            idle = [stored for stored in kept.values() if not stored.jobs]
            excess = sum(stored.extent.size for stored in idle) - MOST_IDLE_BYTES
            for stored in idle:
                if excess > 0 and stored not in held:
                    excess -= stored.extent.size
                    unwanted.append(kept.pop(stored.digest))
        self._remove(unwanted)

    def drop(self, caller: str) -> None:
        """Those that a job is using go when it ends."""
        with self._lock:
            idle = [stored for stored in self._kept.pop(caller, {}).values() if not stored.jobs]
        self._remove(idle)

    def _remove(self, blobs: list[StoredBlob]) -> None:
        for stored in blobs:
            self._files.remove(os.path.dirname(stored.extent.path))


def _write(path: str, blob: Blob) -> str:
    """Returns the digest of what it wrote."""
    total = xxh3_128()
    with storage_errors(path):
        os.mkdir(os.path.dirname(path))
        with open(path, "wb") as file:
            for chunk in blob.chunks:
                total.update(chunk)
                file.write(chunk)
    return total.hexdigest()
