"""The volume of a cell of the lattice that integer vectors generate."""

import numpy as np

from pm_sysinfo.core.arrays import Array


def cell_volume(vectors: Array) -> int:
    """The determinant of the lattice that the rows generate, or 0 if they do not span the space.

    Euclid's algorithm on each column in turn makes a triangular basis. Python's integers cannot overflow.
    """
    rows, volume = [[int(entry) for entry in row] for row in np.unique(vectors, axis=0)], 1
    for column in range(vectors.shape[1]):
        pivot = [0] * vectors.shape[1]
        for i, row in enumerate(rows):
            while row[column]:
                times = pivot[column] // row[column]
                pivot, row = row, [a - times * b for a, b in zip(pivot, row, strict=True)]
            rows[i] = row
        volume *= abs(pivot[column])
    return volume
