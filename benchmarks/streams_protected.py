"""OnlineCalibration beside protected-classification, on the start of each stream."""

from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
from sklearn.metrics import log_loss

from skcredal import OnlineCalibration

from .streams import BATCH, DELAYS, STREAMS, fit_stream, load_stream, stream_loss, trees
from .tools import Options, table

# The peer is slow, and far slower with the nine classes of rodents, which is left out.
N_ROWS = 4000


def protected_losses(proba: np.ndarray, y: np.ndarray) -> list[float]:
    """Return the peer's loss for each of `DELAYS`, and with each label at once."""
    from protected_classification import protected_classification as peer

    model, n_classes = peer.ProtectedClassification(), proba.shape[1]
    at_once, late = [], {delay: proba.copy() for delay in DELAYS.values()}
    # Its own encoder takes the classes from each batch, which may lack some.
    with patch.object(peer, "y_encode", np.eye(n_classes).__getitem__):
        for start in range(0, len(y), BATCH):
            rows = slice(start, start + BATCH)
            at_once.append(model.predict_proba(y=y[rows], test_probs=proba[rows]))
            for delay, found in late.items():
                due = slice(rows.stop + delay, rows.stop + delay + BATCH)
                found[due] = model.predict_proba(test_probs=proba[due])
    return [
        log_loss(y, p, labels=range(n_classes))
        for p in (*late.values(), np.vstack(at_once))
    ]


def run(options: Options) -> Iterator[str]:
    if options.quick:
        return
    rows = []
    for name in STREAMS[:-1]:
        stream = load_stream(name)
        stream = stream._replace(
            X_later=stream.X_later[:N_ROWS], y_later=stream.y_later[:N_ROWS]
        )
        model, scored = fit_stream(stream)
        late = OnlineCalibration(trees(), delay=DELAYS["late"], random_state=0)
        ours = [
            stream_loss(m, stream, m.delay)
            for m in (model, late.fit(stream.X, stream.y))
        ]
        losses = [*protected_losses(scored.X_later, stream.y_later), *ours]
        rows.append([name, *(f"{loss:.4f}" for loss in losses)])
    header = [
        "Stream",
        "Peer, next",
        "Peer, late",
        "Peer, at once",
        "Ours, next",
        "Ours, late",
    ]
    yield table(f"Log loss on the first {N_ROWS:,} later rows.", header, rows)
