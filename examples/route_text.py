"""
Send out-of-scope text to a human
=================================

A help desk knows a few intents. Messages that fit none should reach a person instead
of the nearest wrong queue. This script embeds texts with all-MiniLM-L6-v2, trains a
Credal Deep Ensemble on them, and routes new messages::

    pip install sentence-transformers
    python examples/route_text.py intents/ messages.txt

``intents/`` holds one file for each intent, such as ``refund.txt``, with one example
on each line; aim for 30 or more that are no near-copies of each other. ``messages.txt``
has one new message on each line. The first run downloads the model from huggingface.co.
"""

import argparse
from pathlib import Path

from sentence_transformers import SentenceTransformer

from skcredal import AbstainingClassifier, CreNetClassifier


def read_lines(path):
    """Return the lines of a UTF-8 file that are not blank."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SystemExit(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SystemExit(f"{path} is not UTF-8. Save it with that encoding.") from None
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        raise SystemExit(f"{path} is empty. Put one text on each line.")
    return lines


def main():
    parser = argparse.ArgumentParser(description="Route messages, or hand them on.")
    parser.add_argument("intents", type=Path, help="a folder of <intent>.txt files")
    parser.add_argument("messages", type=Path, help="a file with one message a line")
    parser.add_argument(
        "--coverage",
        type=float,
        default=0.9,
        help="share of in-scope messages to route",
    )
    arguments = parser.parse_args()

    files = sorted(arguments.intents.glob("*.txt"))
    if len(files) < 2:
        parser.error(f"{arguments.intents} must hold two or more .txt files")
    texts, intents = zip(
        *((line, f.stem) for f in files for line in read_lines(f)), strict=True
    )
    messages = read_lines(arguments.messages)

    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    model = AbstainingClassifier(
        CreNetClassifier(random_state=0),
        coverage=arguments.coverage,
        uncertainty="epistemic",
    )
    model.fit(encoder.encode(list(texts)), intents)

    X = encoder.encode(messages)
    for message, intent, is_unsure in zip(
        messages, model.predict(X), model.predict_abstain(X), strict=True
    ):
        print(f"{'HUMAN' if is_unsure else intent}\t{message}")


if __name__ == "__main__":
    main()
