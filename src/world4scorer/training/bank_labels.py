"""Each training scene's bank, labelled for the recipe's heads: one that we make, or the authors' file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.clover_bank import LABELS, BankFile, read_bank
from world4scorer.objective.examples import Bank
from world4scorer.pdm.scorer import score
from world4scorer.scene.scene import Scene
from world4scorer.settings import Settings
from world4scorer.training.bank import make_bank, unsafe
from world4scorer.training.data import TrainingData


class Banks:
    """`present` says which rows of `data.tokens` have one."""

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        self._recipe = recipe = settings.recipe
        self._seed = settings.preset.seed
        self._file = file = read_bank(Path(recipe.bank_file)) if recipe.bank_file else None
        self.present = np.ones(len(data.tokens), bool)
        if file:
            if not set(recipe.heads) <= set(LABELS):
                raise InputError(f"The bank file has labels for {', '.join(LABELS)} only.")
            self.present = np.array(
                [token in file.rows and file.valid[file.rows[token]].any() for token in data.tokens]
            )
            if not self.present.any():
                raise InputError(f"{recipe.bank_file} has no rows for any scene of {data.store.path}.")

    def of(self, scene: Scene) -> Bank:
        return self._read(self._file, scene.token) if self._file else self._make(scene)

    def _make(self, scene: Scene) -> Bank:
        recipe = self._recipe
        plans, verdicts = make_bank(scene, recipe.labels, self._seed)
        for head in recipe.heads:
            if recipe.labels_of(head) != recipe.labels:
                verdicts[head] = getattr(score(scene, plans, recipe.labels_of(head)), head)
        labels = np.array([verdicts[head] for head in recipe.heads], np.float32).T
        scores = verdicts["score"].astype(np.float32)
        return Bank(plans, labels, scores, valid=np.ones(len(plans), bool), unsafe=unsafe(verdicts))

    def _read(self, file: BankFile, token: str) -> Bank:
        """A scene that the file lacks gets the first one's plans, none of them valid."""
        row = file.rows.get(token, 0)
        valid = file.valid[row] & (token in file.rows)
        outcomes = dict(zip(LABELS, file.labels[row].T))
        labels = np.array([outcomes[head] for head in self._recipe.heads], np.float32).T
        scores = np.full(len(valid), np.nan, np.float32)
        return Bank(file.plans[row], labels, scores, valid, unsafe=unsafe(outcomes) & valid)
