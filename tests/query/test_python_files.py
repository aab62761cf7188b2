import io
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.formats.reader import decode


def test_a_python_file_never_reaches_arrows_threads():
    """Where one held it as the interpreter exited, the process aborted."""
    readers = set()

    class Watched(io.BytesIO):
        def read(self, size=-1):
            readers.add(threading.get_ident())
            return super().read(size)

    values, file = np.random.default_rng(0).random(100_000), Watched()
    pq.write_table(pa.table({"a": values, "b": values}), file)
    assert sum(map(len, decode(pa.PythonFile(file, mode="r"))[1])) == len(values)
    assert readers == {threading.get_ident()}
