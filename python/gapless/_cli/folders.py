"""The commands' work on a model's folder (docs/format.md).

Each command first plans its whole output, so that it fails early and has one progress bar. A plan
names the output's files as if they were in the input's folder.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gapless import Error, _core, _model_folder
from gapless._cli import pipes, references, slabs, tensors
from gapless._cli.display import Advance, progress, ratio_text, say, size_text, warn
from gapless._cli.files import SUFFIX
from gapless._cli.references import References
from gapless._cli.slabs import Slabs
from gapless._cli.trees import Tree, drafted
from gapless._model_folder import CONFIG_NAME, INDEX_SUFFIX, PLAIN_INDEX_SUFFIX, STEMS
from gapless._places import CPU
from gapless._safetensors import COMPRESSED_SUFFIX, PLAIN_SUFFIX, compressed_name, plain_name


class _File(NamedTuple):
    """A file of the output, which is written from its first byte to its last."""

    original: Path  # whose permissions and times it takes
    size: int
    contents: Callable[[], Slabs]

    @staticmethod
    def copy_of(original: Path) -> "_File":
        def contents() -> Slabs:
            with original.open("rb") as file:
                while data := file.read(slabs.SLAB_BYTES):
                    yield np.frombuffer(data, np.uint8)

        return _File(original, original.stat().st_size, contents)

    @staticmethod
    def holding(data: bytes, original: Path) -> "_File":
        return _File(original, len(data), lambda: iter([np.frombuffer(data, np.uint8)]))

    def write(self, path: Path, advance: Advance) -> None:
        with closing(_core.OutputFile(path)) as file:
            for slab in self.contents():
                file.write(slab)
                advance(slab.size)
            file.commit()


_Plan = dict[Path, _File]


def is_folder(source: Path) -> bool:
    return source != pipes.STANDARD and source.is_dir()


def _with_name(folder: Path) -> Path:
    """The last part of "." or ".." is no name to derive another from."""
    return Path(os.path.abspath(folder)) if folder.name in ("", "..") else folder  # noqa: PTH100


def _size(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _stems(tree: Tree) -> Iterator[tuple[Path, str]]:
    return ((folder, stem) for folder in tree.folders for stem in STEMS)


def _compressible(tree: Tree) -> list[Path]:
    for file in tree.files:
        config = file.read_bytes() if file.name == CONFIG_NAME else b""
        is_ours = file.name.endswith((COMPRESSED_SUFFIX, INDEX_SUFFIX))
        if is_ours or _model_folder.unmarked(config) != config:  # decompressing would change it
            raise Error(f"'{file}' is part of a compressed model already; move it out first")
    weights = []
    for file in tree.files:
        if file.name.endswith(PLAIN_SUFFIX):
            if tensors.can_compress(file):
                weights.append(file)
            else:
                warn(f"'{file}' is copied as it is, since it is no whole, plain safetensors file")
    if not weights:
        raise Error(f"'{tree.root}' has no {PLAIN_SUFFIX} file to compress")
    return weights


def _main_weights(tree: Tree, weights: list[Path]) -> dict[Path, list[Path]]:
    """Each index to add, with the plain files whose compressed forms it is to name."""
    indexes, files = {}, set(tree.files)
    for folder, stem in _stems(tree):
        shards = _model_folder.main_weights(folder, stem, files)
        if lacking := [shard for shard in shards if shard not in weights]:
            warn(f"from_pretrained will not load '{folder}' without a sound {lacking[0].name}")
        elif shards:
            indexes[folder / f"{stem}{INDEX_SUFFIX}"] = shards
    return indexes


def compressed_folder_name(source: Path) -> Path:
    return Path(f"{_with_name(source)}{SUFFIX}")


def compress(
    source: Path, output: Path | None, reference: Path | None, force: bool, device: int
) -> None:
    output = output or compressed_folder_name(source)
    tree = Tree(source)
    weights = _compressible(tree)
    indexes = _main_weights(tree, weights)
    plan = {file: _File.copy_of(file) for file in tree.files if file not in weights}
    for config in sorted({index.with_name(CONFIG_NAME) for index in indexes} & plan.keys()):
        if reason := _model_folder.why_not_marked(text := config.read_bytes()):
            warn(f"from_pretrained will not load the compressed model of '{config}': {reason}")
        else:
            plan[config] = _File.holding(_model_folder.marked(text), config)

    originals = {path: file.original for path, file in plan.items()}
    originals |= {compressed_name(file): file for file in weights}
    originals |= {index: shards[0] for index, shards in indexes.items()}
    total = _size(weights) + sum(file.size for file in plan.values())
    with (
        references.opened(reference, source, weights, outlives=output) as earlier,
        drafted(output, tree, originals, force=force) as drafts,
        progress("compressing", total) as advance,
    ):
        written = [drafts[compressed_name(file)] for file in weights]
        for file, draft in zip(weights, written, strict=True):
            tensors.compress(file, draft, earlier.get(file), device=device, advance=advance)
        for index, shards in indexes.items():
            _model_folder.write_index(drafts[index], [drafts[compressed_name(s)] for s in shards])
        for path, other in plan.items():
            other.write(drafts[path], advance)
        sizes = _size(tree.files), _size(drafts[path] for path in originals)
        remark = tensors.reference_text(written, reference)
    say(f"{output}: {ratio_text(*sizes)}{remark}")


def _compressed_files(tree: Tree) -> list[Path]:
    if not (files := [file for file in tree.files if file.name.endswith(COMPRESSED_SUFFIX)]):
        raise Error(f"'{tree.root}' has no {COMPRESSED_SUFFIX} file", "not_gapless_data")
    return files


def _replace_index(plan: _Plan, folder: Path, stem: str) -> None:
    """A folder from `save_pretrained` has no plain index, so it gets one."""
    index = folder / f"{stem}{INDEX_SUFFIX}"
    del plan[index]
    weight_map = {name: plain_name(file) for name, file in _model_folder.read_index(index).items()}
    shards = sorted(set(weight_map.values()))
    if lacking := [compressed_name(shard) for shard in shards if shard not in plan]:
        raise Error(f"'{index}' names {lacking[0].name}, which is missing", "io")
    if not (loaded := _model_folder.main_weights(folder, stem, plan)):
        fields = {
            "metadata": {"total_size": sum(plan[shard].size for shard in shards)},
            "weight_map": {name: shard.name for name, shard in weight_map.items()},
        }
        plain_index = _File.holding(_model_folder.json_bytes(fields), index)
        plan[folder / f"{stem}{PLAIN_INDEX_SUFFIX}"] = plain_index
    elif not set(loaded) >= set(shards):
        raise Error(
            f"'{folder}' has two models, in {loaded[0].name} and in the files of {index.name}; "
            "remove the one that is out of date"
        )


def _plan_decompression(tree: Tree, earlier: References, device: int) -> _Plan:
    compressed = _compressed_files(tree)
    plan = {file: _File.copy_of(file) for file in tree.files if file not in compressed}
    for file in compressed:
        if (plain := plain_name(file)) in plan:
            raise Error(f"'{file}' would be restored over '{plain}'; move one of them out first")
        contents = partial(tensors.original, file, earlier.get(file), device)
        plan[plain] = _File(file, tensors.original_bytes(file), contents)
    for folder, stem in _stems(tree):
        if folder / f"{stem}{INDEX_SUFFIX}" in plan:
            _replace_index(plan, folder, stem)
    for config in [path for path in plan if path.name == CONFIG_NAME]:
        plan[config] = _File.holding(_model_folder.unmarked(config.read_bytes()), config)
    return plan


def _planned_bytes(plan: _Plan) -> int:
    return sum(file.size for file in plan.values())


def original_folder_name(source: Path) -> Path:
    if _with_name(source).suffix != SUFFIX:
        raise Error(f"'{source}' does not end in {SUFFIX}; name the output with -o")
    return _with_name(source).with_suffix("")


def decompress(
    source: Path, output: Path | None, reference: Path | None, force: bool, device: int
) -> None:
    tree = Tree(source)
    with references.opened(reference, source, _compressed_files(tree)) as earlier:
        plan = _plan_decompression(tree, earlier, device)
        output = output or original_folder_name(source)
        originals = {path: file.original for path, file in plan.items()}
        with (
            drafted(output, tree, originals, force=force) as drafts,
            progress("decompressing", _planned_bytes(plan)) as advance,
        ):
            for path, file in plan.items():
                file.write(drafts[path], advance)
    say(f"{output}: {size_text(_planned_bytes(plan))}")


def verify(source: Path, reference: Path | None) -> int:
    """Returns the size of what the folder decodes to."""
    tree = Tree(source)
    with references.opened(reference, source, _compressed_files(tree)) as earlier:
        plan = _plan_decompression(tree, earlier, CPU)
        with progress("verifying", _planned_bytes(plan)) as advance:
            for file in plan.values():
                for slab in file.contents():
                    advance(slab.size)
    return _planned_bytes(plan)


def facts(source: Path) -> tuple[dict[str, object], int, int]:
    """What a compressed folder holds, the size of that, and its own size."""
    plan = _plan_decompression(tree := Tree(source), {}, CPU)
    compressed = _compressed_files(tree)
    counts = {"files": len(tree.files), "compressed_files": len(compressed)}
    found = {"kind": "folder", **counts, **tensors.facts(compressed)}
    return found, _planned_bytes(plan), _size(tree.files)
