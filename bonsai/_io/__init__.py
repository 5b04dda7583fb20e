"""Reading delimited, Parquet and libsvm files. It needs the `cli` extra.

`files.read_data` gives a file's raw columns, and `examples` makes an estimator's arguments of them.
For a fit, the file decides what each column holds, and what it settled is kept as a `Precedent`.
For a model, its `Schema` decides, and the precedent settles what the file leaves open.
A large file has the same rules, but its columns stay on disk, and X is `Batches`.
"""
