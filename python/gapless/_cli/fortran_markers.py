"""Recognises a Fortran sequential file: each record lies between two copies of its length."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

_MARKER_BYTES = 4
_ENOUGH_RECORDS = 4096


class RecordMarkers:
    """Follows the record markers through a file that is read once, in order, as a pipe is."""

    def __init__(self, byte_order: Literal["little", "big"]) -> None:
        self._byte_order: Literal["little", "big"] = byte_order
        self._size = 0
        self._next_marker_byte = 0  # as an offset in the file
        self._markers = bytearray()  # of the current record, so far
        self._records = 0
        self._is_ruled_out = False

    def add(self, data: NDArray[np.uint8]) -> None:
        start, self._size = self._size, self._size + data.size
        while self._next_marker_byte < self._size and not self._is_settled():
            self._markers.append(data[self._next_marker_byte - start])
            self._next_marker_byte += 1
            if len(self._markers) == _MARKER_BYTES:
                length = int.from_bytes(self._markers, self._byte_order)
                self._next_marker_byte += length
                self._is_ruled_out = length == 0
            elif len(self._markers) == 2 * _MARKER_BYTES:
                self._is_ruled_out = self._markers[:_MARKER_BYTES] != self._markers[_MARKER_BYTES:]
                self._records += 1
                self._markers.clear()

    def _is_settled(self) -> bool:
        return self._is_ruled_out or self._records == _ENOUGH_RECORDS

    def are_found(self) -> bool:
        """Whether what has been added is whole records, and at least one."""
        return self._records > 0 and not self._markers and not self._is_ruled_out
