"""The training data of an estimator, and its folds for cross-validation."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from grsir.core.errors import InputError
from grsir.estimators.validation import Folds, split_groups

# Noise augmentation replicates a small table, because the covariance of the noise must be sampled well.
_MIN_AUGMENTED_ROWS, _MIN_ROWS_PER_FEATURE = 2000, 10
_MAX_AUGMENTED_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The rows in a canonical order, which depends only on their values, so a shuffled table gives the same fit."""

    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray  # the independent sample that each row belongs to, numbered from 0
    user_folds: Folds  # those of the user's splitter, which was given the rows in the user's order

    @classmethod
    def from_arguments(cls, X: np.ndarray, y: np.ndarray, groups: Any, cv: Any) -> TrainingData:
        """Take the arguments of `fit`, and `cv`: a scikit-learn splitter or a number of folds."""
        if groups is None and "Group" in type(cv).__name__:
            raise InputError(
                f"cv={type(cv).__name__} needs fit(X, y, groups=...). Within cross_val_score, add "
                "params={'groups': groups}; within GridSearchCV, use sklearn.set_config(enable_metadata_routing=True)."
            )
        if isinstance(cv, Integral) and int(cv) < 2:
            raise InputError(f"cv must be a splitter or at least 2 folds, got {cv!r}.")
        codes = None if groups is None else _encode_groups(groups, len(X))
        tables = np.ascontiguousarray(X), np.ascontiguousarray(y).reshape(len(y), -1)
        keys = [(table * np.sqrt(np.arange(2, table.shape[1] + 2))).sum(axis=1) for table in tables]
        order = np.lexsort(keys if codes is None else [codes, *keys])
        ranks, splits = order.argsort(), () if isinstance(cv, Integral) else check_cv(cv).split(X, y, codes)
        folds = [(np.sort(ranks[train]), np.sort(ranks[test])) for train, test in splits]
        return cls(tables[0][order], y[order], np.arange(len(y)) if codes is None else codes[order], folds)

    @property
    def group_count(self) -> int:
        """The number of independent samples."""
        return int(self.groups.max()) + 1

    def split(self, fold_count: Any, random_state: Any, repeats: int = 1) -> Folds:
        """Return the user's folds, or else `fold_count` folds of whole groups, drawn `repeats` times.

        They are shuffled, because tables are often sorted by their response.
        """
        if self.user_folds:
            return self.user_folds
        rng = check_random_state(random_state)
        return [fold for _ in range(repeats) for fold in split_groups(self.groups, int(fold_count), rng)]

    def add_noise(self, noise: np.ndarray | None, random_state: Any) -> TrainingData:
        """Return replicates of the rows, one table after another, with Gaussian `noise`. They keep their groups."""
        if noise is None:
            return self
        n, p = self.X.shape
        row_count = min(max(_MIN_AUGMENTED_ROWS, _MIN_ROWS_PER_FEATURE * p), _MAX_AUGMENTED_VALUES // p)
        copies = max(1, -(-row_count // n))
        # A stream of its own: users often simulate their test noise from the same small seed.
        rng = np.random.default_rng([check_random_state(random_state).randint(2**31), n, p])
        X = (self.X + noise * rng.standard_normal((copies, n, p))).reshape(-1, p)
        offsets = n * np.arange(copies)[:, None]
        folds = [((train + offsets).ravel(), (test + offsets).ravel()) for train, test in self.user_folds]
        return TrainingData(X, np.tile(self.y, copies), np.tile(self.groups, copies), folds)


def _encode_groups(groups: Any, row_count: int) -> np.ndarray:
    """Return the labels of `row_count` rows as integers from 0."""
    labels = np.asarray(groups)
    if labels.shape != (row_count,):
        raise InputError(f"groups has shape {labels.shape}, but X has {row_count} rows. Give one label for each row.")
    if any(label is None or label != label for label in labels.tolist()):
        raise InputError("groups has missing labels. Give each row one; an independent row needs a label of its own.")
    codes = np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]
    if codes.max() < 1:
        raise InputError("groups has only one label, so no group can be held out. Label each sample, or omit groups.")
    return codes
