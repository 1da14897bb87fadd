"""Files of format version 1, built here as the manual of 0.1.0 describes them."""

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

import jaxsvm
from jaxsvm._runtime.files import write_arrays


def test_a_one_vs_one_file_migrates_and_is_saved_anew(three, tmp_path):
    X, _ = three
    rng, own = np.random.default_rng(0), np.arange(12)[:, None] % 4
    first, second = np.triu_indices(4, 1)
    sizes = rng.random((12, 6)) * (rng.random((12, 6)) < 0.8)  # some vectors skip some pairs
    dual_coef, bias = sizes * (1 * (own == second) - (own == first)), rng.normal(size=6)
    arrays = {"dual_coef": dual_coef, "bias": bias, "support": np.arange(12)}
    arrays |= {"support_vectors": X[:12], "gamma": 0.3, "coef0": 0.0, "history": [1.0]}
    arrays |= {"objective": 1.0, "gap": 0.0, "converged": True}
    facts = {"loss": "hinge", "multiclass": "ovo", "kernel": {"kind": "rbf", "degree": 3}}
    facts |= {"labels": list("abcd"), "label_dtype": "<U1", "n_features": 4}
    facts |= {"feature_names": None, "double": True, "notes": []}
    write_arrays(tmp_path / "old", "jaxsvm model", 1, arrays, facts)

    jaxsvm.save(jaxsvm.load(tmp_path / "old"), tmp_path / "new")
    for model in map(jaxsvm.load, [tmp_path / "old", tmp_path / "new"]):
        np.testing.assert_array_equal(model.support_classes, own[:, 0])
        np.testing.assert_array_equal(model.dual_coef, dual_coef)
        expected = rbf_kernel(X, X[:12], gamma=0.3) @ dual_coef + bias
        np.testing.assert_allclose(model.outputs(X), expected)
        assert (model.coefficients.shape, model.calibration, model.plan) == ((12, 3), None, "")
