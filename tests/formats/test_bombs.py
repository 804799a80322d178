"""Small files that unpack to, or ask for, more than the stated limits."""

import gzip
import io
import lzma
import pickle
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest

READ = """
import resource, sys
from pathlib import Path
import psutil
from world4scorer.cameras.views import read_image
from world4scorer.errors import InputError
from world4scorer.formats.bench2drive_clips import _annotation
from world4scorer.formats.navsim_cache import read_cache
from world4scorer.formats.plan_files import read_plans
from world4scorer.formats.navsim_results import read_results
from world4scorer.formats.navsim_splits import read_split

readers = {"cache": read_cache, "table": read_results, "split": read_split, "image": read_image, "anno": _annotation}
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (900 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        readers.get(path.name.split("-")[0], read_plans)(path)
    except InputError as error:
        print(path.name, path.name in str(error), flush=True)
"""


def archive(member, stated=None):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a.npy", member)
        file.filelist[0].file_size = stated or len(member)
    return data.getvalue()


def png(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_bombs_are_refused_by_name_under_a_memory_cap(tmp_path):
    megabytes, header = b" " * (4 << 20), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**11, 8, 3)})
    laughs = "a0: &a0 [x]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k}, ' * 9}]\n" for k in range(30))
    bombs = {
        "plans-large.npz": archive(b"", stated=3 << 30),
        "plans-shape.npz": archive(header.getvalue()),
        "plans-deep.json": b"[" * 10**6,
        "plans-bytes.pkl": pickle.BINBYTES8 + struct.pack("<Q", 1 << 40),
        "plans-memo.pkl": pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 1 << 30) + pickle.STOP,
        "cache-large.pkl": lzma.compress(megabytes, preset=0) * 2000,
        "table-large.csv.gz": gzip.compress(megabytes) * 2000,
        "anno-large.json.gz": gzip.compress(megabytes) * 2000,
        "split-laughs.yaml": f"{laughs}tokens: *a30".encode(),
        "split-deep.yaml": b"tokens: " + b"[" * 10**5 + b"]" * 10**5,
        "image-large.png": png(60_000),
    }
    for name, content in bombs.items():
        (tmp_path / name).write_bytes(content)
    for name in ("plans-sparse.json", "cache-sparse.pkl", "split-sparse.yaml"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(3 << 30)
    done = subprocess.run([sys.executable, "-c", READ, tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"{path.name} True" for path in sorted(tmp_path.iterdir())], done.stderr
