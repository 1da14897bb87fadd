import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC, OneClassSVM

import jaxsvm
from jaxsvm._api.grids import edges
from jaxsvm.cli import command

RNG = np.random.default_rng(0)
X = RNG.normal(size=(88, 3))
Y = (X[:, 0] + X[:, 1] ** 2 > 0.7).astype(int)
X = (X * [1, 1000, 0.01] + [0, 5000, 0]).round(5)
TRAIN, TEST = slice(48), slice(48, None)
LABELS = np.array(["007", "=1+1"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(jaxsvm.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=LABELS[Y])
    for name, rows in ("train", TRAIN), ("test", TEST):
        frame[rows].to_csv(f"{name}.csv", index=False)
        dump_svmlight_file(X[rows], 2 * Y[rows] - 1, f"{name}.txt", zero_based=False)


def run(line, status=0, stdin=None):
    result = CliRunner().invoke(command, line, stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def python(*arguments, env=None):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_csv_goes_from_search_to_predictions_in_a_new_process():
    printed = run("search train.csv -t kind --scale -m m --results r.csv --plot p.png").stdout
    results, model = pd.read_csv("r.csv"), jaxsvm.load("m")
    best = results.loc[results.score.idxmax()]
    assert len(results) == 20
    assert f"Best: C={best.C}, gamma={best.gamma}" in printed
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")

    oracle = make_pipeline(MinMaxScaler((-1, 1)), SVC(C=best.C, gamma=best.gamma, tol=1e-8))
    expected = oracle.fit(X[TRAIN], Y[TRAIN]).predict(X[TEST])
    np.testing.assert_array_equal(model.predict(X[TEST]), LABELS[expected])

    pd.read_csv("test.csv", dtype=str).iloc[:, ::-1].to_csv("test.csv", index=False)
    env = {k: v for k, v in os.environ.items() if "CACHE" not in k} | {"XDG_CACHE_HOME": "cache"}
    kept = []
    for _ in range(2):
        printed = python("-m", "jaxsvm", "predict", "m", "test.csv", "-o", "out.csv", env=env)
        kept.append(sorted(Path("cache/jaxsvm/compiled").iterdir()))
    assert kept[0] == kept[1] != []
    assert printed == f"accuracy {np.mean(expected == Y[TEST]):.4f} on 40 rows\n"
    assert Path("out.csv").read_text().split() == [["007", "'=1+1"][k] for k in expected]


def test_one_point_is_a_plain_fit():
    printed = run("search train.txt --scale -C 2 --gamma 1 -m m --validation test.txt").stdout
    oracle = make_pipeline(MinMaxScaler((-1, 1)), SVC(C=2, gamma=1, tol=1e-8))
    oracle.fit(X[TRAIN], 2 * Y[TRAIN] - 1)
    result = run("predict m test.txt")
    assert result.stdout.split() == oracle.predict(X[TEST]).astype(str).tolist()
    assert result.stderr == f"accuracy {oracle.score(X[TEST], 2 * Y[TEST] - 1):.4f} on 40 rows\n"
    assert printed.endswith(result.stderr)
    assert "Best" not in printed


def test_validation_rows_are_scaled_like_the_training_rows():
    run("search train.txt --scale -C 1,8 --gamma 1 --validation test.txt -m m --results r.csv")
    score = jaxsvm.load("m").score(X[TEST], 2 * Y[TEST] - 1)
    assert pd.read_csv("r.csv").score.max() == pytest.approx(score)


def test_scaling_and_probabilities_are_those_of_the_library():
    run("search train.txt --standardize --probability -C 2 --gamma 1 --cv 2 -m m --results r.csv")
    keywords = {"kernel": "rbf", "gamma": 1, "cv": 2, "scale": "standard", "probability": True}
    search = jaxsvm.grid_search(X[TRAIN], Y[TRAIN], {"C": [2]}, **keywords)
    assert pd.read_csv("r.csv").score[0] == pytest.approx(search.best_score)
    result = run("predict m test.txt --decision-values --probabilities --scoring neg_log_loss")
    expected = search.best_model.predict_proba(X[TEST])
    np.testing.assert_allclose(np.loadtxt(result.stdout.split(), delimiter=",")[:, 2:], expected)
    assert result.stderr.startswith(
        f"neg_log_loss {np.log(expected[range(40), Y[TEST]]).mean():.4f}"
    )
    run("search train.txt -C 2 --gamma 1 -m m")
    assert "--probability" in run("predict m test.txt --probabilities", status=1).stderr


def test_a_sparse_model_keeps_the_index_base_and_is_not_shifted():
    Path("train.txt").write_text("1 0:4\n1 0:2 4:1\n2 1:8\n2 1:4\n")
    Path("test.txt").write_text("2 1:8\n3 1:8\n")
    run("search train.txt --kernel linear --scale -C 10 -m m")
    np.testing.assert_array_equal(jaxsvm.load("m").scaling, [[0] * 5, [0.5, 0.25, 0, 0, 2]])
    result = run("predict m test.txt")
    assert result.stdout == "2\n2\n"
    assert result.stderr.startswith("Warning: 1 labels, such as 3,")


def test_regression_and_rows_without_labels():
    rows = X[TRAIN] / [1, 1000, 0.01]
    np.savez("train.npz", X=rows, y=2 * rows[:, 0] + 0.5)
    np.savez("new.npz", X=[[1.0, 5, 0]])
    run("search train.npz --kernel linear --loss epsilon_insensitive --set epsilon=0.01 -m m")
    result = run("predict m new.npz")
    assert (float(result.stdout), result.stderr) == (pytest.approx(2.5, abs=0.05), "")


@pytest.mark.parametrize("price", ["{}", "{}.0"])
def test_prices_are_not_taken_for_classes(monkeypatch, price):
    monkeypatch.delattr("jaxsvm._train.trainer.Trainer.train")
    Path("p.csv").write_text("a,price\n" + "".join(f"1,{price.format(n)}\n" for n in range(30)))
    assert "--loss epsilon_insensitive" in run("search p.csv -t price", status=1).stderr


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_the_default_regression_grid_follows_the_targets(loss):
    rows, scores = X[TRAIN] / [1, 1000, 0.01], []
    for unit in 1, 1024:
        np.savez("train.npz", X=rows, y=unit * (1.05 + 0.02 * rows[:, 0]))
        run(f"search train.npz --kernel linear --loss {loss} --results r.csv")
        scores.append(pd.read_csv("r.csv").score)
    assert scores[0].max() > 0.98
    np.testing.assert_allclose(*scores, atol=0.01)


def test_predict_reads_as_training_did_unless_told():
    frame = pd.DataFrame(X, columns=list("abç")).assign(kind=np.array(["é", "e"])[Y])
    for name, rows in ("train", TRAIN), ("test", TEST):
        frame[rows].to_csv(f"{name}.csv", sep=";", decimal=",", encoding="cp1252")
    frame[TEST].to_csv("plain.csv")
    reading = '-t kind --ignore "" --decimal , --encoding cp1252'
    run(f"search train.csv {reading} --scale -C 2 --gamma 1 -m m")
    expected = jaxsvm.load("m").predict(X[TEST]).tolist()
    assert run("predict m test.csv").stdout.split() == expected
    assert run("predict m plain.csv --decimal . --encoding utf-8").stdout.split() == expected
    assert "--decimal ." in run("predict m plain.csv --encoding utf-8", status=1).stderr


def test_class_weights_and_decision_values_through_standard_input():
    line = "search - --scale -C 2^1 --gamma 2^-1 --class-weight +1=4,-1=0.5 -m m"
    run(line, stdin=Path("train.txt").read_text())
    svc = SVC(C=2, gamma=0.5, class_weight={1: 4, -1: 0.5}, tol=1e-8)
    oracle = make_pipeline(MinMaxScaler((-1, 1)), svc).fit(X[TRAIN], 2 * Y[TRAIN] - 1)
    printed = run("predict m - --decision-values", stdin=Path("test.txt").read_text()).stdout
    labels, scores = np.loadtxt(printed.split(), delimiter=",").T
    np.testing.assert_allclose(scores, oracle.decision_function(X[TEST]), atol=0.02)
    np.testing.assert_array_equal(labels, np.sign(scores))


def test_a_csv_without_a_header():
    np.savetxt("train.data", np.c_[Y, X][TRAIN], "%.10g", ",")
    np.savetxt("new.data", X[TEST], "%.10g", ",")
    run("search train.data --no-header -t 1 --scale -C 2 --gamma 1 -m m")
    oracle = make_pipeline(MinMaxScaler((-1, 1)), SVC(C=2, gamma=1, tol=1e-8))
    expected = oracle.fit(X[TRAIN], Y[TRAIN]).predict(X[TEST])
    assert run("predict m new.data").stdout.split() == expected.astype(str).tolist()
    assert "on 48 rows" in run("predict m train.data").stderr


def test_numeric_labels_from_savetxt_serve_f1_and_libsvms_format():
    np.savetxt("saved.csv", np.c_[X, 2 * Y - 1][TRAIN], "%f", ",")
    line = "search saved.csv --no-header -t 4 -C 2 --gamma 1 --validation saved.csv --scoring f1"
    assert "f1 1.0000" in run(f"{line} -m m --model-format libsvm").stdout
    assert jaxsvm.load("m").labels == (-1, 1)


def test_true_and_false_are_one_pair_of_labels_in_any_case():
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=Y == 1)
    frame[TRAIN].to_csv("train.csv", index=False)
    run("search train.csv -t kind --scale -C 2 --gamma 1 -m m")
    oracle = make_pipeline(MinMaxScaler((-1, 1)), SVC(C=2, gamma=1, tol=1e-8))
    expected = oracle.fit(X[TRAIN], frame.kind[TRAIN]).predict(X[TEST])
    for words in ["FALSE", "TRUE"], ["0", "1"]:
        frame.assign(kind=np.array(words)[Y])[TEST].to_csv("test.csv", index=False)
        result = run("predict m test.csv --scoring f1")
        assert result.stdout.split() == expected.astype(str).tolist()
        assert result.stderr == f"f1 {f1_score(Y[TEST], expected):.4f} on 40 rows\n"
    frame.assign(kind="yes").to_csv("test.csv", index=False)
    assert "line 2: column 'kind' has 'yes'" in run("predict m test.csv", status=1).stderr


@pytest.mark.parametrize(
    ("words", "dtype"),
    [(["no", "yes"], "S"), (["2020-01-01", "2021-06-30"], "M8[D]"), (["\x1b[0m", "a"], "U")],
)
def test_labels_from_python_are_written_as_their_text(words, dtype):
    labels = np.array(words, dtype)[Y]
    model = jaxsvm.fit(X[TRAIN], labels[TRAIN], kernel="rbf", C=2, gamma=1, scale="minmax")
    jaxsvm.save(model, "m")
    np.savez("test.npz", X=X[TEST], y=labels[TEST])
    result = run("predict m test.npz")
    assert result.stdout.split() == model.predict(X[TEST]).astype(str).tolist()
    assert result.stderr == f"accuracy {model.score(X[TEST], labels[TEST]):.4f} on 40 rows\n"


def test_rows_with_many_labels_are_trained_as_many_labels():
    rows, many = X / [1, 1000, 0.01], np.c_[Y, X[:, 0] > 0, X[:, 2] > 0]
    for name, part in ("train", TRAIN), ("test", TEST):
        dump_svmlight_file(rows[part], many[part], f"{name}.txt", multilabel=True)
    printed = run("search train.txt -C 2 --gamma 1 --validation test.txt -m m").stdout
    oracle = OneVsRestClassifier(SVC(C=2, gamma=1, tol=1e-8)).fit(rows[TRAIN], many[TRAIN])
    score = f"accuracy {oracle.score(rows[TEST], many[TEST]):.4f} on 40 rows\n"
    result = run("predict m test.txt")
    predicted = np.loadtxt(result.stdout.split(), delimiter=",")
    np.testing.assert_array_equal(predicted, oracle.predict(rows[TEST]))
    assert printed.endswith(score)
    assert result.stderr == score

    jaxsvm.save(replace(jaxsvm.load("m"), labels=(-1, 1), notes=()), "m")  # as from Python
    assert run("predict m test.txt").stderr == score
    np.savez("test.npz", X=rows, y=2 * many)
    assert "must hold 0/1" in run("predict m test.npz", status=1).stderr
    assert "only be balanced" in run("search train.txt --class-weight 1=3", status=1).stderr
    assert "one to a row" in run("predict m test.txt --scoring f1 --pos-label 1", status=1).stderr


def test_a_model_from_parquet_predicts_from_arff_in_utf_8_whatever_the_locale():
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=np.array(["Łódź", "Ζ"])[Y])
    frame[TRAIN].to_parquet("train.parquet")
    header = "".join(f"@attribute {name} real\n" for name in "cba")
    rows = frame[TEST].to_csv(columns=list("cba"), header=False, index=False)
    Path("test.arff").write_text(f"@relation test\n{header}@data\n{rows}")
    run("search train.parquet -t kind --scale -C 2 --gamma 1 -m m")
    oracle = make_pipeline(MinMaxScaler((-1, 1)), SVC(C=2, gamma=1, tol=1e-8))
    expected = oracle.fit(X[TRAIN], frame.kind[TRAIN]).predict(X[TEST])
    result = CliRunner("cp1252").invoke(command, "predict m test.arff")
    assert result.stdout_bytes.decode().split() == expected.tolist()


def test_a_precomputed_kernel_in_libsvms_format():
    gram = rbf_kernel(X / [1, 1000, 0.01], X[TRAIN] / [1, 1000, 0.01])
    numbered = np.c_[1 : len(X) + 1, gram]
    dump_svmlight_file(numbered[TRAIN][::-1], Y[TRAIN][::-1], "train.txt")
    dump_svmlight_file(numbered[TEST], Y[TEST], "test.txt")
    assert "--kernel precomputed" in run("search train.txt", status=1).stderr
    run("search train.txt --kernel precomputed -m m --results r.csv")
    results = pd.read_csv("r.csv")
    oracle = SVC(kernel="precomputed", C=results.C[results.score.idxmax()], tol=1e-8)
    expected = oracle.fit(gram[TRAIN], Y[TRAIN]).predict(gram[TEST])
    assert run("predict m test.txt").stdout.split() == expected.astype(str).tolist()


def test_one_setting_is_cross_validated_as_in_a_grid():
    result = run("search train.txt --scale -C 2^-9,2^-7,2 --gamma 2 --results grid.csv")
    assert result.stderr == "Note: the best C is on the grid's edge: try larger values\n"
    result = run("search train.txt --scale -C 2 --gamma 2 --cv 5")
    score = pd.read_csv("grid.csv").score[2]
    assert f"Best: C=2, gamma=2 (held-out accuracy {score:.4f})" in result.stdout
    assert not result.stderr


@pytest.mark.parametrize(
    ("C", "scores", "expected"),
    [
        ([4, 1, 2], [0, 1, np.nan], {"C": "smaller"}),
        ([1, 2, 4], [1, 1, 0], {}),
        ([1, 2], [0, 1], {}),
        ([1, 2, np.inf], [0, 0, 1], {}),
    ],
)
def test_an_edge_counts_only_where_going_further_may_help(C, scores, expected):
    assert edges({"C": np.array(C), "score": np.array(scores)}) == expected


def test_a_one_class_model_needs_no_labels():
    run("search train.csv --ignore kind --loss one_class --scale --set nu=0.25 -m m")
    oracle = make_pipeline(MinMaxScaler((-1, 1)), OneClassSVM(nu=0.25, tol=1e-8)).fit(X[TRAIN])
    assert run("predict m test.csv").stdout.split() == oracle.predict(X[TEST]).astype(str).tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search missing.txt", "'missing.txt' does not exist"),
        ("search train.csv", "train.csv: line 4: column 'kind'"),
        ("search train.csv --ignore kind", "train.csv: there are no labels"),
        ("search train.csv -t sort", "train.csv: no header with the column 'sort'"),
        ("search train.txt -m ./train.txt", "would overwrite train.txt"),
        ("search train.txt -m link", "would overwrite train.txt"),
        ("search train.txt --validation test.txt --results test.txt", "would overwrite"),
        ("search train.txt -m out --results out", "would overwrite out"),
        ("search train.txt -m nowhere/m", "does not exist"),
        ("search train.txt --plot p.doc", "must end in .png"),
        ("search train.txt --plot p.png --set tol=0.1,0.01", "one or two varying keys"),
        ("search train.txt -C 1,-1", "C must be positive"),
        ("search train.txt -C one", "C must be positive"),
        ("search train.txt --set degre=2", "unknown keyword 'degre'"),
        ("search train.txt --set X=1", "unknown keyword 'X'"),
        ("search train.txt --set kernel=poly", "--set kernel"),
        ("search train.txt --scoring best", "scoring must be"),
        ("search train.txt -C 1 --gamma 1 --results r.csv", "plain fit"),
        ("search - --validation -", "standard input can be"),
        ("search train.txt -C 2^9999", "C must be positive"),
        ("search train.txt --encoding excel", "'excel' is no text encoding"),
        ("search train.txt --class-weight 2=5", "names '2', but the classes are [-1, 1]"),
        ("search train.txt --class-weight 1=2,5", "give LABEL=WEIGHT"),
        ("search train.txt --kernel precomputed --scale", "--scale is for features"),
        ("predict train.txt test.txt", "train.txt is not a jaxsvm model. The formats"),
        ("predict train.txt test.txt -o test.txt", "would overwrite test.txt"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(monkeypatch, line, message):
    monkeypatch.delattr("jaxsvm._train.trainer.Trainer.train")
    os.link("train.txt", "link")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (error,) = run(line, status=1).stderr.splitlines()
    assert message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_plot_without_matplotlib_fails_at_once(monkeypatch):
    monkeypatch.delattr("jaxsvm._train.trainer.Trainer.train")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "jaxsvm[plots]" in run("search train.txt --plot p.png", status=1).stderr


def test_help_loads_no_numerical_library():
    script = (
        "import sys, jaxsvm.cli; jaxsvm.cli.command(['search', '--help'], standalone_mode=False);"
        "assert not {'jax', 'numpy'} & set(sys.modules); assert 'fit' in dir(jaxsvm)"
    )
    assert "--scale" in python("-c", script)


def test_reading_libsvm_text_loads_neither_scikit_learn_nor_pandas():
    python(
        "-c",
        "import sys, pathlib, jaxsvm.cli.jobs as j; j.read(pathlib.Path('train.txt'), j.Layout());"
        "assert not {'sklearn', 'pandas'} & set(sys.modules)",
    )


def test_every_lazy_name_loads():
    assert [getattr(jaxsvm, name).__name__ for name in jaxsvm.__all__] == jaxsvm.__all__
    assert not hasattr(jaxsvm, "fitt")


@pytest.mark.slow
def test_the_main_job_ends_with_a_table_and_a_test_score():
    optimised = {"XDG_CACHE_HOME": "c", "XLA_FLAGS": ""}
    *table, last = python("-m", "jaxsvm", env=os.environ | optimised).splitlines()
    assert sum(line.endswith("*") for line in table) == 1
    assert float(last.removeprefix("Test accuracy: ")) > 0.95


def test_a_model_that_libsvms_format_refuses_leaves_the_results():
    dump_svmlight_file(X[TRAIN, :2] * 1e4 + 1e6, Y[TRAIN], "raw.txt", zero_based=False)
    poly = "--kernel poly --set degree=2 --gamma 1 --set coef0=1 -C 1,2 --validation raw.txt"
    refused = run(f"search raw.txt {poly} -m m --model-format libsvm --results r.csv", status=1)
    assert "cancels" in refused.stderr
    assert pd.read_csv("r.csv").C.tolist() == [1, 2]
