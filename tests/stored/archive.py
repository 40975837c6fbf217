"""The format of an archive of stored samples.

It is a tar file. For each sample it holds the model as ``NAME.pkl`` and, where those
formats apply, as ``NAME.skops`` and ``NAME.json``. ``NAME.expected`` is a pickle of
some input, what each method returned for it, and the version of scikit-learn that the
model's foreign parts need.
"""

import functools
import io
import tarfile

import numpy as np
import pandas as pd


def write_archive(path, files):
    """Write a dict from names to bytes, unless the archive exists."""
    with tarfile.open(path, "x:xz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


@functools.cache
def read_archive(path):
    """Undo `write_archive`."""
    with tarfile.open(path) as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


def pack_input(X):
    """Turn a frame into plain arrays, since pandas' pickles follow its version."""
    if not isinstance(X, pd.DataFrame):
        return X
    return {
        name: (
            column.to_numpy(copy=True),
            list(column.cat.categories) if column.dtype == "category" else None,
        )
        for name, column in X.items()
    }


def unpack_input(X):
    """Undo `pack_input`."""
    if not isinstance(X, dict):
        return X
    return pd.DataFrame(
        {
            name: values if levels is None else pd.Categorical(values, levels)
            for name, (values, levels) in X.items()
        }
    )


def call(model, method, X):
    """Return a method's output as an array."""
    output = getattr(model, method)(X)
    if method == "predict_credal_set":
        return np.array([output.lower, output.upper])
    return np.array(output)
