"""Execute each notebook in a fresh kernel, and check the values that its text promises."""

import ast
import os
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def count_pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


def run(name, *, pictures, warnings, **expressions):
    """Return the value of each expression after the notebook's last cell."""
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    assert count_pictures(notebook) == pictures, "run notebooks/store.py on it"
    assert (NOTEBOOKS / f"{name}.ipynb").stat().st_size < 200_000
    values = ", ".join(
        f"{key!r}: numpy.asarray({code}).tolist()" for key, code in expressions.items()
    )
    notebook.cells.append(nbformat.v4.new_code_cell(f"import numpy; print({{{values}}})"))
    settings = {"JAXSVM_SMALL": "1", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    NotebookClient(notebook, timeout=600).execute(env=os.environ | settings)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert count_pictures(notebook) == pictures
    assert sum(out.get("text", "").count("ConvergenceWarning") for out in outputs) == warnings
    return ast.literal_eval(outputs[-1].text)


def test_hard_margin():
    found = run(
        "1_hard_margin",
        pictures=1,
        warnings=1,
        by_hand="w_by_hand",
        converged="[early.converged, patient.converged, model.converged]",
        optima="[[*one.weights, one.bias, one.objective] for one in (patient, model)]",
        accuracy="model.score(X_test, y_test)",
    )
    assert found["by_hand"] == pytest.approx([0.92, 0.81], abs=0.005)
    assert found["converged"] == [False, True, True]
    for optimum in found["optima"]:
        assert optimum == pytest.approx([1.120328, 1.026252, 0.318969, 1.154164], abs=2e-4)
    assert found["accuracy"] == 1


@pytest.mark.slow
def test_soft_margin():
    found = run(
        "2_soft_margin",
        pictures=3,
        warnings=2,
        textbook="[*textbook.weights, textbook.bias, textbook.objective]",
        optimum="[*model.weights, model.bias]",
        objectives="[adam.objective, model.objective]",
        accuracies="[one.score(X_test, y_test) for one in (textbook, adam, model)]",
        support_margins="(y * textbook.decision_function(X))[textbook.support]",
    )
    assert found["textbook"] == pytest.approx([0.4448, 0.1511, 0.057, 0.110], abs=5e-4)
    assert found["optimum"] == pytest.approx([0.284669, 0.296119, 1.361517], abs=2e-4)
    assert found["objectives"] == pytest.approx([0.0843613] * 2, abs=5e-6)
    assert found["accuracies"] == [1, 1, 1]
    assert max(found["support_margins"]) < 1.5, "rows far from the margin are drawn as support"


@pytest.mark.slow
def test_multiclass():
    found = run(
        "3_multiclass_cifar10",
        pictures=5,
        warnings=2,
        worked="worked",
        checks="[first_loss, slope / difference]",
        losses="[model.history[0], model.objective]",
        scores="search.results['score']",
        optimum="[optimum.converged, optimum.objective < search.best_model.objective]",
        accuracy="optimum.score(X_test, y_test)",
    )
    assert found["worked"] == [11, 0]
    assert found["checks"] == [pytest.approx(9, abs=0.01), pytest.approx(1, abs=1e-6)]
    assert found["losses"][0] > 5 * found["losses"][1]
    assert len(found["scores"]) == 24
    assert min(found["scores"]) > 0.85
    assert found["optimum"] == [True, True]
    assert found["accuracy"] > 0.85


@pytest.mark.slow
def test_solve():
    found = run(
        "4_solve",
        pictures=2,
        warnings=0,
        converged="many.converged.sum()",
        errors="found - angles",
        tuned="path[-1][1]",
        swept="min(sweep)",
    )
    assert found["converged"] == 1000
    assert np.std(found["errors"]) < 0.3
    assert found["tuned"] == pytest.approx(found["swept"], rel=0.01)


@pytest.mark.slow
def test_kernels_and_text():
    found = run(
        "5_kernels_and_text",
        pictures=3,
        warnings=0,
        gamma="search.best_params['gamma']",
        C="search.best_params['C']",
        X="X",
        y="y",
        X_test="X_test",
        scores="search.best_model.decision_function(X_test)",
        text="accuracy",
    )
    assert found["gamma"] == 1
    peer = SVC(C=found["C"], gamma=1, tol=1e-8).fit(found["X"], found["y"])
    assert found["scores"] == pytest.approx(peer.decision_function(found["X_test"]), abs=0.05)
    assert found["text"] > 0.85


@pytest.mark.slow
def test_imbalanced_table():
    found = run(
        "6_imbalanced_table",
        pictures=2,
        warnings=0,
        nested="[nested.score, nested.converged.all()]",
        risk="risk",
        y_test="y_test",
    )
    assert found["nested"][0] > 0.7
    assert found["nested"][1]
    assert np.mean(found["risk"]) == pytest.approx(np.mean(found["y_test"]), abs=0.05)
    assert average_precision_score(found["y_test"], found["risk"]) > 0.8


@pytest.mark.slow
def test_decoding():
    found = run(
        "7_decoding",
        pictures=2,
        warnings=0,
        p_value="test.p_value",
        null_scores="test.null_scores",
        inside="accuracy[4:6, 4:6]",
        outside="accuracy[:2]",
    )
    assert found["p_value"] == 1 / 64
    assert np.mean(found["null_scores"]) == pytest.approx(0.5, abs=0.05)
    assert np.min(found["inside"]) > 0.75
    assert np.mean(found["outside"]) == pytest.approx(0.5, abs=0.1)
