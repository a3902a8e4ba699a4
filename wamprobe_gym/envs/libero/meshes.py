"""Meshes with fewer triangles, for draft frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array

_EDITED = ("mesh_vert", "mesh_face", "mesh_facenormal", "mesh_facetexcoord", "mesh_facenum")


def clustered(vertices: Array, faces: Array, cell: float) -> tuple[Array, Array]:
    """The vertices, each moved to the mean of those in its cell of a grid; and the faces that still have an area."""
    cells = np.floor((vertices - vertices.min(axis=0)) / cell).astype(np.int64)
    _, cluster, sizes = np.unique(
        np.ravel_multi_index(cells.T, cells.max(axis=0) + 1), return_inverse=True, return_counts=True
    )
    means = np.stack([np.bincount(cluster, axis) for axis in vertices.T], axis=1) / sizes[:, None]
    corners = cluster[faces]
    kept = np.flatnonzero((corners != np.roll(corners, 1, axis=1)).all(axis=1))
    # Thin walls fall together, and leave one face many times over.
    turned = np.take_along_axis(corners[kept], (corners[kept].argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)
    _, first = np.unique(np.ravel_multi_index(turned.T, [len(sizes)] * 3), return_index=True)
    return means[cluster], kept[np.sort(first)]


@contextmanager
def simplified(model: Any, cells: Array) -> Iterator[None]:
    """For as long as it takes to upload them. Each face keeps its normals and its place in the texture."""
    before = {name: getattr(model, name).copy() for name in _EDITED}
    try:
        for mesh in np.flatnonzero(cells):
            first_vertex, first_face = model.mesh_vertadr[mesh], model.mesh_faceadr[mesh]
            vertices = model.mesh_vert[first_vertex : first_vertex + model.mesh_vertnum[mesh]]
            faces = slice(first_face, first_face + model.mesh_facenum[mesh])
            vertices[:], kept = clustered(vertices, model.mesh_face[faces], cells[mesh])
            for name in _EDITED[1:4]:
                getattr(model, name)[faces][: len(kept)] = before[name][faces][kept]
            model.mesh_facenum[mesh] = len(kept)
        yield
    finally:
        for name, values in before.items():
            getattr(model, name)[:] = values
