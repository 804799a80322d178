"""Memory and time to read a generated Bench2Drive HD map.

python benchmarks/hd_map.py FILE.npz --gigabytes 0.7

Town13, the largest real map, is estimated to unpack to 7 GB. The generated file has the layout that the benchmark's
map generator writes. It is pickled road by road, since pickling it whole takes as much memory as unpickling it whole.
"""

import argparse
import math
import pickle
import resource
import struct
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.lib import format as npy

POINTS, LANES = 600, 2  # A road is 30 m long. Shorter roads mean more of the work that is done for each polyline.
POINT_BYTES = 72
ROAD_BYTES = LANES * 3 * POINTS * POINT_BYTES


def road(number):
    def points(right_m, *flag):
        x, y = 40.0 * (number % 200), 20.0 * (number // 200) + right_m
        return [
            ((x + k / 20, y + math.sin(k / 900), 360 + k / 1e4), (0.0, 0.0, k / 15.7), *flag) for k in range(POINTS)
        ]

    def lane(right_m):
        about = {"Color": "White"}
        markings = [
            {"Points": points(right_m + side), "Type": "Broken", **about, "Topology": [(number + 1, -1)]}
            for side in (-1.75, 1.75)
        ]
        neighbours = {
            "Topology": [(number + 1, -1)],
            "TopologyType": "Normal",
            "Left": (number, 1),
            "Right": (None, None),
        }
        return [*markings, {"Points": points(right_m, number % 3 == 0), "Type": "Center", **about, **neighbours}]

    return {-1 - k: lane(3.5 * k) for k in range(LANES)}


def instructions(item):
    """Its pickle, without the opening and the end, as it would be late in a file: objects' numbers take four bytes."""
    pickler = pickle.Pickler(buffer := BytesIO(), protocol=3)
    pickler.dump([[] for _ in range(256)])
    start = buffer.tell()
    pickler.dump(item)
    return buffer.getvalue()[start + 2 : -1]


def write(path, roads):
    """NumPy's own pickle of an array of two placeholders, with the ids and roads spliced in where those stood."""
    array = pickle.dumps(np.array([[None, None]], dtype=object), protocol=3)
    before, after = array.split(pickle.MARK + 2 * pickle.NONE + pickle.APPENDS)
    one_row = pickle.BININT1 + b"\x01" + pickle.BININT1 + b"\x02" + pickle.TUPLE2
    before = before.replace(one_row, pickle.BININT + struct.pack("<i", roads) + one_row[2:])
    archive = ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("arr.npy", "w", force_zip64=True) as file:
        npy.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": (roads, 2)})
        file.write(before + pickle.MARK)
        for number in range(roads):
            for item in (number, road(number)):
                file.write(instructions(item))
        file.write(pickle.APPENDS + after)


def read(path):
    from world4scorer.formats.bench2drive_map import read_lane_points

    start = time.perf_counter()
    points = read_lane_points(path)
    seconds = time.perf_counter() - start
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    with ZipFile(path) as archive:
        unpacked_gb = archive.getinfo("arr.npy").file_size / 1e9
    print(f"{unpacked_gb:.2f} GB unpacked: {len(points):,} lane points in {points['line'][-1] + 1:,} lines")
    print(f"{seconds:.0f} s ({time.process_time():.0f} s of CPU), and a peak of {peak_gb:.2f} GB of memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--gigabytes", type=float, help="Generate the file first. Without this, it is only read.")
    arguments = parser.parse_args()
    if arguments.gigabytes:
        if arguments.file.exists():
            sys.exit(f"{arguments.file} exists already.")
        write(arguments.file, math.ceil(arguments.gigabytes * 1e9 / ROAD_BYTES))
        subprocess.run(
            [sys.executable, __file__, arguments.file], check=True
        )  # So that the peak is the reader's alone.
    else:
        read(arguments.file)
