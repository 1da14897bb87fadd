"""A scikit-learn user's stand-in for `jaxsvm search`: read a file, fit, and save the model.

Its arguments are a pickled estimator, a LIBSVM file, "dense" or "sparse", and the file to write.
It imports only what that estimator needs.
"""

import pickle
import sys
from pathlib import Path

from sklearn.datasets import load_svmlight_file

if __name__ == "__main__":
    blank, train, form, output = sys.argv[1:]
    X, y = load_svmlight_file(train)
    X.indices, X.indptr = X.indices.astype("int32"), X.indptr.astype("int32")
    model = pickle.loads(Path(blank).read_bytes()).fit(X.toarray() if form == "dense" else X, y)
    Path(output).write_bytes(pickle.dumps(model))
