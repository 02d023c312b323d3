"""Measures the local model's accuracy and calibration on labelled data.

    python -m benchmarks.local_model DATA [--model multilingual] [--model english]

DATA is a folder with `questions.json` and, for each question in it, `NAME.jsonl` with `state` and `label`. Every row
is scored once, by a head and a temperature that were fitted on the other four of five folds.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np

from runlane.decisions.local.classifier import Classifier
from runlane.decisions.local.encoder import Encoder
from runlane.decisions.policies import DEFAULT_THRESHOLD
from runlane.decisions.provider_specs import LOCAL_MODELS, ProviderSpec
from runlane.decisions.tools import statistics
from runlane.decisions.tools.asking import bare_policy
from runlane.decisions.tools.calibrate import at_threshold
from runlane.decisions.tools.labels import read_labelled, read_question
from runlane.decisions.tools.train import embed, train

COLUMNS = ("Set", "Rows", "Majority", "Model", "Head", "Accuracy", "ECE raw", "ECE", "Decided", "Wrong", "ms")


def untrained(encoder, question, vectors, labels):
    classifier = Classifier(encoder)
    raw = [(classifier.probabilities(question, vector), label) for vector, label in zip(vectors, labels, strict=True)]
    return raw, statistics.scaled_out_of_fold(raw)


def trained(encoder, question, vectors, labels):
    fold_of = np.array(statistics.folds(labels, seed=1))
    raw, scaled = [], []
    for fold in range(statistics.FOLDS):
        fitted_on = np.flatnonzero(fold_of != fold)
        head = train(question, vectors[fitted_on], [labels[row] for row in fitted_on], encoder.revision).head
        for samples, used in ((raw, head.model_copy(update={"temperature": 1.0})), (scaled, head)):
            classifier = Classifier(encoder, [used])
            rows = np.flatnonzero(fold_of == fold)
            samples += [(classifier.probabilities(question, vectors[row]), labels[row]) for row in rows]
    return raw, scaled


def figures(question, raw, scaled):
    errors = [statistics.calibration_error(statistics.reliability(samples)) for samples in (raw, scaled)]
    gated = at_threshold(question.type, scaled, DEFAULT_THRESHOLD)
    return [
        *(f"{figure:.2f}" for figure in (statistics.accuracy(scaled), *errors)),
        f"{gated.decided / len(scaled):.0%}",
        f"{gated.wrong} of {gated.decided}",
    ]


def measure(data, name, spec, encoder):
    question = read_question(data / "questions.json", name)
    rows = read_labelled(data / f"{name}.jsonl", question).rows
    labels, policy, vectors, seconds = [row.label for row in rows], bare_policy(spec), [], []
    for row in rows:
        started = time.process_time()
        vectors.append(embed(encoder, [row], policy)[0])
        seconds.append(time.process_time() - started)
    about = [name, str(len(rows)), f"{max(Counter(labels).values()) / len(rows):.2f}", spec.model]
    for has_head, method in (("no", untrained), ("yes", trained)):
        if has_head == "yes" or question.type == "choice":  # otherwise it abstains
            found = figures(question, *method(encoder, question, np.array(vectors), labels))
            yield [*about, has_head, *found, f"{median(seconds) * 1000:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", action="append", choices=LOCAL_MODELS)
    arguments = parser.parse_args()
    names = json.loads((arguments.data / "questions.json").read_bytes())
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for model in arguments.model or LOCAL_MODELS:
        spec = ProviderSpec(kind="local", model=model, threads=1)
        encoder = Encoder.load(spec)
        for name in names:
            for cells in measure(arguments.data, name, spec, encoder):
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
