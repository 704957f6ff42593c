"""Which weight a model will use next."""

from collections.abc import Iterator

_LONGEST_PERIOD = 1 << 16


class Forecast:
    """Layers are numbered in the model's order, and the first guess is the next in the direction of
    travel. Once two uses in a row have been seen before, the guess is that history repeats from
    there. That fits tied weights, the turn into the backward pass, and gradient checkpointing."""

    def __init__(self) -> None:
        self._uses = [-2, -1]
        self._latest: dict[tuple[int, int], int] = {}  # where in `_uses` each pair last ended
        self._period = 0

    def note(self, layer: int) -> None:
        uses = self._uses
        if len(uses) > 2 * _LONGEST_PERIOD:
            del uses[:-_LONGEST_PERIOD]
            self._latest.clear()
        pair = uses[-1], layer
        if not 0 < self._period <= len(uses) or uses[-self._period] != layer:
            self._period = len(uses) - self._latest.get(pair, len(uses))
        self._latest[pair] = len(uses)
        uses.append(layer)

    def upcoming(self, count: int) -> Iterator[int]:
        """The next uses, of `count` layers, as far as they can be told, up to one round."""
        before, last = self._uses[-2:]
        if self._period:
            return (self._uses[step - self._period] for step in range(min(count, self._period)))
        return iter(range(last + 1, count) if last > before or last == 0 else range(last)[::-1])
