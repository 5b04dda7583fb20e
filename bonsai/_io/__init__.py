"""Reading delimited, Parquet and libsvm files. It needs the `cli` extra."""
