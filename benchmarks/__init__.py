"""Time jaxsvm beside other SVM libraries: `python -m benchmarks --help`."""
