"""Exact nearest-neighbour search. scikit-learn's would take longer to import than this takes to run."""

import numpy as np

from grsir.learn.parallel import map_in_threads

_CHUNK_QUERIES = 250  # whose distances are held at once


def find_nearest_rows(references: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """Return (query, count): the indices of the nearest `references` by Euclidean distance, in no particular order.

    >>> find_nearest_rows(np.array([[0.0], [1.0], [5.0]]), np.array([[4.0], [0.2]]), 1).tolist()
    [[2], [0]]
    """
    centre = references.mean(axis=0)  # centring keeps float32 distances accurate
    references = references - centre
    half_norms = 0.5 * np.square(references).sum(axis=1)
    chunks = np.array_split(queries - centre, 1 + len(queries) // _CHUNK_QUERIES)

    def find_in_chunk(chunk: np.ndarray) -> np.ndarray:
        return np.argpartition(half_norms - chunk @ references.T, count - 1)[:, :count].copy()

    return np.vstack(map_in_threads(find_in_chunk, chunks))
