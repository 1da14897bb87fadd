"""A user's whole script: import a library, and fit and predict on each of some shapes.

Its arguments are the library, its keywords and the shapes as JSON, an `.npz` of data, and the file
for the last predictions.
"""

import json
import sys

import numpy as np

if __name__ == "__main__":
    library, keywords, shapes, source, output = sys.argv[1:]
    if library == "jaxsvm":
        from jaxsvm import fit
    else:
        from sklearn import svm

        def fit(X: np.ndarray, y: np.ndarray, **keywords: object) -> object:
            return getattr(svm, library)(**keywords).fit(X, y)

    X, y, X_test = np.load(source).values()
    for rows, features in json.loads(shapes):
        model = fit(X[:rows, :features], y[:rows], **json.loads(keywords))
        predicted = model.predict(X_test[:, :features])
    np.save(output, predicted)
