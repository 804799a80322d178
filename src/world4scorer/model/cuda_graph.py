"""Replay a function's GPU kernels in one launch. For a single frame, launching them takes longer than running them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_WARM_UP_CALLS = 3  # Compiling and choosing kernels cannot be recorded, so they must be over by then.


class CudaGraph:
    """`function` must neither wait for the device nor copy from the host, and its inputs' shapes are fixed."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], examples: Sequence[Tensor]) -> None:
        self._inputs = [example.clone() for example in examples]
        self._lock = threading.Lock()  # Every replay uses the same buffers.
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(examples[0].device):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(_WARM_UP_CALLS):
                    function(*self._inputs)
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = function(*self._inputs)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """The inputs may be on any device. The outputs are on the host."""
        with self._lock:
            for buffer, value in zip(self._inputs, inputs):
                buffer.copy_(value)
            self._graph.replay()
            return [output.cpu() for output in self._outputs]
