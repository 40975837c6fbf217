"""
Route messages with an existing classifier
==========================================

A help desk has a trained intent classifier: a logistic head on all-MiniLM-L6-v2
embeddings. The head stays frozen and gets two additions. Messages that fit no intent
go to a person, at a false-alarm rate that you state. The others get a short list,
often of one entry, that holds the right intent at a stated rate::

    pip install transformers
    python examples/route_text.py intents/ messages.txt

``intents/`` holds one file for each intent, such as ``refund.txt``, with one example
on each line; aim for 30 or more. ``messages.txt`` has one new message on each line.
Both rates hold for messages that are like the examples, so use real ones: examples
made from a few templates make every real message look novel. The first run downloads
the model from huggingface.co.
"""

import argparse
from pathlib import Path

import torch
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from transformers import AutoModel, AutoTokenizer

from skcredal import ConformalClassifier, DistanceAwareClassifier

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@torch.no_grad()
def embed(texts):
    """Return each text's mean token vector, at unit length."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    encoder, sums = AutoModel.from_pretrained(ENCODER), []
    for start in range(0, len(texts), 64):
        batch = tokenizer(
            texts[start : start + 64],
            padding=True,
            truncation=True,
            return_tensors="pt",
        )
        tokens = encoder(**batch).last_hidden_state
        sums.append((tokens * batch["attention_mask"][..., None]).sum(dim=1))
    return torch.nn.functional.normalize(torch.cat(sums)).numpy()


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


def rate(text):
    """Read a share between 0 and 1 from the command line."""
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be between 0 and 1, got {text}")
    return float(text)


def main():
    parser = argparse.ArgumentParser(description="Route messages, or hand them on.")
    parser.add_argument("intents", type=Path, help="a folder of <intent>.txt files")
    parser.add_argument("messages", type=Path, help="a file with one message a line")
    parser.add_argument(
        "--false-alarms",
        type=rate,
        default=0.05,
        help="share of in-scope messages that may go to a person (default: 0.05)",
    )
    parser.add_argument(
        "--coverage",
        type=rate,
        default=0.95,
        help="share of in-scope messages whose list holds their intent (default: 0.95)",
    )
    arguments = parser.parse_args()

    examples = {f.stem: read_lines(f) for f in sorted(arguments.intents.glob("*.txt"))}
    if len(examples) < 2 or min(map(len, examples.values())) < 4:
        parser.error(
            f"{arguments.intents} must hold two or more .txt files, each with four or "
            "more examples"
        )
    texts = [text for lines in examples.values() for text in lines]
    y = [intent for intent, lines in examples.items() for _ in lines]
    messages = read_lines(arguments.messages)

    vectors = embed(texts + messages)
    X, X_new = vectors[: len(texts)], vectors[len(texts) :]
    X_train, X_val, y_train, y_val = train_test_split(
        X, y, test_size=0.3, stratify=y, random_state=0
    )
    # Load the head that you already have here.
    head = FrozenEstimator(LogisticRegression(C=10).fit(X_train, y_train))

    # Novelty may learn from the head's own training rows, but the lists must not.
    router = DistanceAwareClassifier(head, random_state=0).fit(X, y)
    lists = ConformalClassifier(head, coverage=arguments.coverage).fit(X_val, y_val)

    is_strange = router.predict_novelty(X_new) > 1 - arguments.false_alarms
    results = zip(
        messages,
        is_strange,
        lists.predict_set(X_new),
        head.predict_proba(X_new),
        strict=True,
    )
    for message, to_person, is_listed, proba in results:
        likeliest_first = head.classes_[is_listed][(-proba[is_listed]).argsort()]
        print(
            "PERSON" if to_person else " or ".join(likeliest_first), message, sep="\t"
        )


if __name__ == "__main__":
    main()
