"""Stream a pickled NumPy array of plain Python data, most of which is lists of points, in little memory.

Python's unpickler makes eight objects of a point, and remembers each until the end: six bytes for each of the file's.
This reader turns a whole run of points into one array, lets the caller shrink each dictionary as soon as it is
complete, and remembers no container. It calls nothing that the file names.
"""

from __future__ import annotations

import pickletools
import re
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

MAX_INSTRUCTIONS = 40_000_000  # Outside the runs of points. It bounds the memory that any file can take.
_CHUNK_BYTES = 1 << 20
_LONGEST_TEXT = 1 << 16
_NUMPY_NAMES = re.compile(r"numpy (ndarray|dtype)|numpy\._?core\.multiarray (_reconstruct|scalar)|_codecs encode")
_VALUES = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "SHORT_BINBYTES"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class PointRun(NamedTuple):
    """Stands in a list for consecutive items ((x, y, z), (roll, pitch, yaw)), with or without a flag after them."""

    places: np.ndarray  # float64 (n, 3)
    flags: np.ndarray  # bool (n,); False where the items have none


class _PointFormat:
    """The bytes of one point. Each of its three tuples is followed by an instruction to remember it."""

    def __init__(self, remember: bytes, remember_bytes: int, flagged: bool) -> None:
        triple = rb"G.{8}G.{8}G.{8}\x87" + remember
        end = rb"[\x88\x89]\x87" if flagged else rb"\x86"
        # Pickle writes a list in batches of 1,000.
        self.pattern = re.compile(rb"(?:%b%b%b%b){1,1000}" % (triple, triple, end, remember), re.DOTALL)
        self._flag_at = 2 * (28 + remember_bytes)
        self._size = self._flag_at + flagged + 1 + remember_bytes

    def decode(self, data: bytes) -> PointRun:
        count = len(data) // self._size
        places = np.ndarray((count, 3), ">f8", data, offset=1, strides=(self._size, 9))
        flags = np.frombuffer(data, np.uint8)[self._flag_at :: self._size] == 0x88
        return PointRun(places.astype(np.float64), flags)


# Protocols 2 and 3 remember with LONG_BINPUT and a number, and later ones with MEMOIZE.
_FORMATS = [
    _PointFormat(*remember, flagged) for remember in ((b"r.{4}", 5), (rb"\x94", 1)) for flagged in (False, True)
]


class _Window:
    """The part of a stream that is being read, as the file that `pickletools.genops` wants."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._data = b""
        self._at = 0

    def read(self, size: int) -> bytes:
        if size > _LONGEST_TEXT:
            raise ValueError(f"it holds a text of {size} bytes")
        self._fill(size)
        self._at += size
        return self._data[self._at - size : self._at]

    def readline(self) -> bytes:
        self._fill(_LONGEST_TEXT)
        return self.read(max(self._data.find(b"\n", self._at) + 1 - self._at, 0))

    def take_points(self) -> PointRun | None:
        """The run of points that begins here, if one does."""
        if self._data[self._at : self._at + 1] == b"G":
            for point_format in _FORMATS:
                if match := point_format.pattern.match(self._data, self._at):
                    self._at = match.end()
                    return point_format.decode(match[0])
        return None

    def _fill(self, size: int) -> None:
        if self._at + size > len(self._data):
            self._data = self._data[self._at :] + self._file.read(_CHUNK_BYTES)
            self._at = 0


class _Inert:
    """Stands for one of NumPy's names, or for what calling it would give, with the state that this would be given."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.state: Any = None


_FORGOTTEN = _Inert("a container that is used twice")


class _Machine:
    """The stack machine of the pickle format, for the instructions that plain data needs."""

    def __init__(self, shrink: Callable[[dict[Any, Any]], None]) -> None:
        self.stack: list[Any] = []
        self._shrink = shrink
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._remembered = 0

    def push_points(self, run: PointRun) -> None:
        self.stack.append(run)
        self._remembered += 3 * len(run.places)

    def run(self, instruction: str, argument: Any) -> None:
        stack = self.stack
        if instruction in _VALUES:
            stack.append(argument)
        elif instruction in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            if isinstance(stack[-1], (str, _Inert)):
                self._memo[self._remembered if argument is None else argument] = stack[-1]
            self._remembered += 1
        elif instruction in ("BINGET", "LONG_BINGET"):
            stack.append(self._memo.get(argument, _FORGOTTEN))
        elif instruction in _CONSTANTS:
            stack.append(_CONSTANTS[instruction])
        elif instruction == "MARK":
            self._marks.append(len(stack))
        elif instruction in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append([] if instruction == "EMPTY_LIST" else {})
        elif instruction in _TUPLE_SIZES or instruction == "TUPLE":
            items = self._take(_TUPLE_SIZES.get(instruction))
            stack.append(tuple(items))
        elif instruction in ("APPEND", "APPENDS"):
            items = self._take(1 if instruction == "APPEND" else None)
            stack[-1].extend(items)
        elif instruction in ("SETITEM", "SETITEMS"):
            items = self._take(2 if instruction == "SETITEM" else None)
            stack[-1].update(zip(items[::2], items[1::2]))
            self._shrink(stack[-1])
        elif instruction in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_numpy_name(argument or " ".join(self._take(2))))
        elif instruction == "REDUCE":
            stack.append(_stand_in(*self._take(2)))
        elif instruction == "BUILD":
            state = stack.pop()
            stack[-1].state = state
        elif instruction not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it has the pickle instruction {instruction}, which plain data does not need")

    def _take(self, count: int | None) -> list[Any]:
        """Pop so many items, or all since the last mark."""
        first = self._marks.pop() if count is None else len(self.stack) - count
        items = self.stack[first:]
        del self.stack[first:]
        return items


def _numpy_name(name: str) -> _Inert:
    if not _NUMPY_NAMES.fullmatch(name):
        raise ValueError(f"it refers to {name.replace(' ', '.')}, which is not data and was not run")
    return _Inert(name.partition(" ")[2])


def _stand_in(function: _Inert, arguments: tuple[Any, ...]) -> Any:
    """A number for a NumPy scalar, and something inert for any other call."""
    if function.name == "scalar":
        dtype, data = arguments
        return np.frombuffer(data, dtype.name)[0].item()
    return _Inert(arguments[0] if function.name == "dtype" else function.name)


def stream_object_array(file: IO[bytes], shrink: Callable[[dict[Any, Any]], None]) -> list[Any]:
    """The array's items, flattened. `shrink` may change each dictionary in place, inner ones first.

    Some points of a list may arrive as tuples, between its `PointRun`s.
    """
    window = _Window(file)
    machine = _Machine(shrink)
    for count, (opcode, argument, _) in enumerate(pickletools.genops(window)):  # type: ignore[arg-type]
        if count > MAX_INSTRUCTIONS:
            raise ValueError(f"it has more than {MAX_INSTRUCTIONS:,} pickle instructions besides its points")
        machine.run(opcode.name, argument)
        while run := window.take_points():
            machine.push_points(run)
    return machine.stack.pop().state[-1]
