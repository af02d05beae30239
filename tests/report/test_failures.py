"""The parts of a report that show what fails."""

import re

import numpy as np
import pytest

from robot.report import outputs
from robot.report.formats import html
from robot.runs.rundir import RunFolder
from tests.report import records
from tests.report.records import evaluation, stored


def document(folder, result, names, **evidence):
    (run := RunFolder(folder)).save_evidence(names, evidence)
    return outputs.document_of(result, run)


def matrices(found):
    return [
        [list(map(str, row)) for row in (table.heads, *table.rows)]
        for table in found.tables()
        if table.layout == "matrix"
    ]


def test_a_matrix_has_the_true_classes_as_rows_and_loses_no_answer(tmp_path):
    answers = np.array([[0, 0, 0, 1], [0, 0, 1, 1], [0, 1, 1, -1]])
    assert matrices(document(tmp_path, evaluation(), ("cat", "dog"), answers_model=answers)) == [
        [["", "cat", "dog"], ["cat", "2", "1"], ["dog", "", "1"]],
        [["", "cat", "dog", "any other"], ["cat", "1", "2", ""], ["dog", "", "", "1"]],
    ]


def test_each_bar_of_a_hardening_names_its_own_attack_and_sample():
    result = stored("harden").but(audit=records.audit(0.5))
    (_, before), (after, _), (audited, shares) = outputs.document_of(result).picture[0].rows
    assert after.endswith(f"{result.after.samples} images under FGSM+PGD")
    assert audited.endswith("300 images under the cascade")
    assert (before[0], shares[0], sum(shares)) == (result.before.robustness, 0.5, pytest.approx(1))


def test_a_page_of_many_classes_and_large_images_stays_small_and_ends_with_the_hashes(tmp_path):
    random, names = np.random.default_rng(0), tuple(f"class {at}" for at in range(1000))
    answers = random.integers(1000, size=(3, 100_000))
    answers[:, :50] = [[7], [7], [900]]
    seeds, tests = random.random((2, 19, 224, 224, 3), np.float32)
    shown = {"seeds": seeds, "tests": tests, "labels": range(19), "predictions": range(1, 20)}
    result = evaluation(classes=tuple(records.a_class(name, 0.5) for name in names))
    found = document(tmp_path, result, names, answers_model=answers, **shown)
    heads, first, *_ = matrices(found)[1]
    assert (heads[1:3], len(heads), first[2]) == (["class 7", "class 900"], 12, "50")
    page = html.page(found)
    assert len(page) < 5e6
    titles = re.findall("<h2>(.*)</h2>", page)
    assert titles[0] == "Classes from worst to best"
    assert (titles[3], titles[-1]) == ("Worst failures", "Inputs, versions and hashes")
