"""Data frames and their columns, of any library that narwhals knows.

It is imported only once one comes, so that plain arrays do not wait for it.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from narwhals.stable.v2 import DataFrame


def column_names(X: object) -> tuple[str, ...] | None:
    """Return the names of a data frame's columns, unless they only count them."""
    frame = _frame(X)
    names = tuple(getattr(X if frame is None else frame, "columns", ()))
    return None if names == tuple(range(len(names))) else tuple(map(str, names))


def as_table(X: Any) -> Any:
    """Return a frame of polars or Arrow as scikit-learn can read it: a table with no decimals."""
    if (frame := _frame(X)) is None:
        return X
    import narwhals.stable.v2 as nw

    decimals = [name for name, dtype in frame.schema.items() if dtype.is_decimal()]
    return frame.with_columns(nw.col(name).cast(nw.Float64) for name in decimals).to_native()


def unreadable_column(X: object) -> str | None:
    """Return the first column that NumPy might turn into the wrong numbers, without an error.

    Dates would come in a unit of the library's choice, and Arrow fills in missing categories.
    """
    if (frame := _frame(X)) is None:
        return None
    for name, dtype in frame.schema.items():
        if dtype.is_temporal() or (not dtype.is_numeric() and frame[name].null_count()):
            return name
    return None


def first_null(y: Any) -> int | None:
    """Return the first row in which a column of polars or Arrow, or a frame of one, is null."""
    if not hasattr(y, "null_count") and _frame(y) is None:
        return None
    import narwhals.stable.v2 as nw

    column = nw.from_native(y, allow_series=True, pass_through=True)
    column = column[:, 0] if isinstance(column, nw.DataFrame) else column
    if isinstance(column, nw.Series) and column.null_count():
        return int(column.is_null().arg_true()[0])
    return None


def _frame(X: Any) -> DataFrame[Any] | None:
    """Return a data frame as narwhals', or None. It would refuse pandas' repeated names."""
    if not hasattr(type(X), "columns"):
        return None
    import narwhals.stable.v2 as nw

    if nw.dependencies.is_pandas_like_dataframe(X):
        return None
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("a lazy frame holds no rows yet: collect it first")
    if frame is X and hasattr(X, "__arrow_c_stream__"):  # such as a record batch
        return nw.from_arrow(X, backend="pyarrow")
    return frame if isinstance(frame, nw.DataFrame) else None
