"""Reading a clean table of 20,000 rows and 100 features."""

import numpy as np
import pandas as pd

from dostk.datasets import read_table

from .common import seconds, unit


class Reader:
    """pandas splits a file that it opens itself among threads; read_table uses one."""

    params = (("17 digits", "4 digits", "bits"), (1, 2))
    param_names = ("cells", "pandas_threads")

    def setup(self, cells, pandas_threads):
        X = np.random.default_rng(0).normal(size=(20_000, 100))
        X = {"17 digits": X, "4 digits": X.round(3), "bits": np.int8(X > 0)}[cells]
        frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.resize(["a", "b"], len(X)))
        frame.to_csv("table.csv", index=False)

    @unit("ratio")
    def track_time_over_pandas(self, cells, pandas_threads):
        ours = seconds(lambda: read_table("table.csv", label="kind"), repeat=5)
        with pd.option_context("mode.max_threads", pandas_threads):
            return ours / seconds(pd.read_csv, "table.csv", repeat=5)
