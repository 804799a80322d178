"""True outcomes from the exact scorer, computed on the CPU while the device goes on with its step."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from world4scorer.objective.batch import Batch, mirror_poses
from world4scorer.pdm.plans import MAX_VALUE
from world4scorer.pdm.scorer import judge_batch
from world4scorer.training.examples import Examples


class Labeller:
    def __init__(self, examples: Examples, threads: int | None) -> None:
        self._examples = examples
        self._threads = threads
        self._recipe = examples.settings.recipe
        self._thread = ThreadPoolExecutor(1)

    def start(self, plans: Tensor, batch: Batch) -> Future[np.ndarray]:
        """The labels (batch, n, heads) of plans (batch, n, 8, 3), which may be on any device."""
        # The labeller waits for this copy, and not the main thread, which goes on queueing work for the GPU.
        on_host = plans.detach().to("cpu", non_blocking=plans.is_cuda, copy=True)
        copied = torch.cuda.current_stream().record_event() if plans.is_cuda else None

        def label() -> np.ndarray:
            if copied:
                copied.synchronize()
            poses = on_host.numpy()
            mirror_poses(poses, batch.mirrored)  # The scorer knows only the scenes as they really were.
            return self._labels(poses, batch.rows.tolist())

        return self._thread.submit(label)

    def verdicts(self, poses: np.ndarray, rows: Sequence[int], metrics: Sequence[str]) -> np.ndarray:
        """VERDICTs (metrics, rows, n).

        Poses that are not finite are replaced. Their step is skipped anyway, but it must run to its end.
        """
        poses = np.nan_to_num(poses).clip(-MAX_VALUE, MAX_VALUE)
        return judge_batch(self._examples.scenes(rows), poses, metrics, threads=self._threads)

    def _labels(self, poses: np.ndarray, rows: Sequence[int]) -> np.ndarray:
        recipe = self._recipe
        metrics = sorted({recipe.labels_of(head) for head in recipe.heads})
        verdicts = dict(zip(metrics, self.verdicts(poses, rows, metrics)))
        columns = [verdicts[recipe.labels_of(head)][head] for head in recipe.heads]
        return np.stack(columns, axis=-1).astype(np.float32)
