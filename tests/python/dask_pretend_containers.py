"""An array and a table in host memory that Dask's "cuda" serializer takes for GPU objects.

Importing this, also as a worker's preload, registers them.
"""

import numpy as np
import pandas as pd
from dask.array.dispatch import concatenate_lookup
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

from dask_support import Pretend, put_together, take_apart
from gapless.dask import _family


class Array(np.ndarray):
    def __reduce_ex__(self, protocol):
        assert not self.size, "this would have been copied to the host in silence"
        return super().__reduce_ex__(protocol)


class Table(pd.DataFrame):
    @property
    def _constructor(self):
        return Table


@concatenate_lookup.register(Array)
def _concatenate(arrays, axis=0):
    return np.concatenate(arrays, axis).view(Array)


cuda_serialize.register(Array, lambda array: take_apart(Pretend(np.array(array, order="C"))))
cuda_deserialize.register(Array, lambda *parts: put_together(*parts).values.view(Array))


@cuda_serialize.register(Table)
def _take_table_apart(table):
    parts = [take_apart(Pretend(np.array(part))) for part in (table.index, *map(table.get, table))]
    return (list(table), [header for header, _ in parts]), [frames[0] for _, frames in parts]


@cuda_deserialize.register(Table)
def _put_table_together(header, frames):
    index, *columns = (put_together(h, [f]).values for h, f in zip(header[1], frames, strict=True))
    return Table(dict(zip(header[0], columns, strict=True)), index)


_family.GPU_MODULES += (__name__,)
