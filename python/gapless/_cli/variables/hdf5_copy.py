"""Copying an HDF5 file while some of its datasets are written anew.

Links, groups, named types, attributes and their orders are all kept, and with them everything that
netCDF-4 stores. The first pass makes the objects. The second copies the attributes and the values
that point into the file, and points each reference at the copy of its object.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless._cli.variables.blocks import blocks, dataspaces
from gapless._cli.variables.errors import io_error_context
from gapless.hdf5._filter import FILTER_ID, filters_of, h5py

h5, h5a, h5d, h5f, h5g, h5l = h5py.h5, h5py.h5a, h5py.h5d, h5py.h5f, h5py.h5g, h5py.h5l
h5o, h5p, h5r, h5s, h5t = h5py.h5o, h5py.h5p, h5py.h5r, h5py.h5s, h5py.h5t

# Takes a dataset's address and the copy's file. Returns a dataset that it has made there with no
# name or attributes, or None to have the dataset copied as it is stored.
Rewrite = Callable[[int, Any], Any]

_OBJECT_BYTES = 1024  # a guess at the size of a string or a sequence, as a Python object


def address_of(object_id: Any) -> int:
    return h5o.get_info(object_id).addr


class Link(NamedTuple):
    group: Any
    name: bytes
    target: Any  # None for a soft or an external link
    is_first: bool  # of the links to that object


def _order(flags: int) -> int:
    return h5.INDEX_CRT_ORDER if flags & h5p.CRT_ORDER_TRACKED else h5.INDEX_NAME


def links(file_id: Any) -> Iterator[Link]:
    """Every link, depth first, and in the order of their creation where that is known."""
    root = h5g.open(file_id, b"/")
    seen = {address_of(root)}

    def links_in(group: Any) -> Iterator[Link]:
        names: list[bytes] = []
        order = _order(group.get_create_plist().get_link_creation_order())
        group.links.iterate(names.append, idx_type=order)
        for name in names:
            if group.links.get_info(name).type != h5l.TYPE_HARD:
                yield Link(group, name, None, False)
                continue
            target = h5o.open(group, name)
            is_first = address_of(target) not in seen
            seen.add(address_of(target))
            yield Link(group, name, target, is_first)
            if is_first and isinstance(target, h5g.GroupID):
                yield from links_in(target)

    return links_in(root)


def _with_orders_of(group: Any, creation: Any) -> Any:
    """A group's own property list also holds addresses in its file, so it cannot be reused."""
    given = group.get_create_plist()
    creation.set_link_creation_order(given.get_link_creation_order())
    creation.set_attr_creation_order(given.get_attr_creation_order())
    creation.set_obj_track_times(False)
    return creation


def _copy_comment(old_group: Any, new_group: Any, name: bytes) -> None:
    if comment := old_group.get_comment(name):
        new_group.set_comment(name, comment)


class _Copy:
    def __init__(self, source: Any, target: Any, rewrite: Rewrite) -> None:
        self._source, self._target, self._rewrite = source, target, rewrite
        old, new = h5g.open(source, b"/"), h5g.open(target, b"/")
        self._copies = {address_of(old): (old, new)}  # by the original's address
        _copy_comment(old, new, b".")

    def _copy_of(self, original: Any) -> Any:
        return self._copies[address_of(original)][1]

    def _make_object(self, link: Link, group: Any, link_creation: Any) -> None:
        if isinstance(link.target, h5g.GroupID):
            creation = _with_orders_of(link.target, h5p.create(h5p.GROUP_CREATE))
            h5g.create(group, link.name, link_creation, creation)
        elif _holds_pointers(link.target):  # H5Ocopy would leave its fill value dangling
            kind, space = link.target.get_type().copy(), link.target.get_space()
            creation = link.target.get_create_plist()
            if FILTER_ID in filters_of(h5py.Dataset(link.target)):  # it would see only the pointers
                creation.remove_filter(FILTER_ID)
            h5o.link(
                h5d.create(self._target, None, kind, space, creation),
                group,
                link.name,
                link_creation,
            )
        elif (made := self._rewrite(address_of(link.target), self._target)) is not None:
            h5o.link(made, group, link.name, link_creation)
        else:
            copying = h5p.create(h5p.OBJECT_COPY)
            copying.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)
            h5o.copy(link.group, link.name, group, link.name, copying, link_creation)
        _copy_comment(link.group, group, link.name)
        self._copies[address_of(link.target)] = link.target, h5o.open(group, link.name)

    def make_link(self, link: Link) -> None:
        group, info = self._copy_of(link.group), link.group.links.get_info(link.name)
        link_creation = h5p.create(h5p.LINK_CREATE)
        link_creation.set_char_encoding(info.cset)
        if link.is_first:
            self._make_object(link, group, link_creation)
        elif link.target is not None:
            h5o.link(self._copy_of(link.target), group, link.name, link_creation)
        elif info.type == h5l.TYPE_SOFT:
            group.links.create_soft(link.name, link.group.links.get_val(link.name), link_creation)
        else:
            group.links.create_external(
                link.name, *link.group.links.get_val(link.name), link_creation
            )

    def _moved_reference(self, reference: Any) -> Any:
        """One whose object has been deleted becomes null."""
        try:
            copy = self._copy_of(h5r.dereference(reference, self._source)) if reference else None
        except (KeyError, ValueError, OSError):
            copy = None
        if copy is None:
            return type(reference)()
        if isinstance(reference, h5r.RegionReference):
            return h5r.create(
                copy, b".", h5r.DATASET_REGION, h5r.get_region(reference, self._source)
            )
        return h5r.create(copy, b".", h5r.OBJECT)

    def _move_references(self, values: NDArray[Any]) -> None:
        for name in values.dtype.names or ():
            self._move_references(values[name])
        for index, value in np.ndenumerate(values) if values.dtype.kind == "O" else ():
            if isinstance(value, np.ndarray):
                self._move_references(value)
            elif isinstance(value, h5r.Reference):
                values[index] = self._moved_reference(value)

    def _copy_attribute(self, old: Any, new_owner: Any) -> None:
        kind, space = old.get_type().copy(), old.get_space()
        new = h5a.create(new_owner, old.name, kind, space)
        if space.get_simple_extent_type() == h5s.NULL or 0 in old.shape:
            return
        values, kind = _buffer_for(old, old.shape)
        old.read(values, kind)
        self._move_references(values)
        new.write(values, kind)

    def _copy_values(self, old: Any, new: Any) -> None:
        for block in blocks(old.shape, _OBJECT_BYTES):
            in_memory, stored = dataspaces(old, block)
            values, kind = _buffer_for(old, in_memory.shape)
            old.read(in_memory, stored, values, kind)
            self._move_references(values)
            new.write(in_memory, stored, values, kind)

    def finish_objects(self) -> None:
        for old, new in self._copies.values():
            with io_error_context(h5py.h5i.get_name(old).decode(errors="replace")):
                names: list[bytes] = []
                order = _order(old.get_create_plist().get_attr_creation_order())
                h5a.iterate(old, names.append, index_type=order)
                for name in names:
                    self._copy_attribute(h5a.open(old, name), new)
                if _holds_pointers(old) and old.get_storage_size():
                    self._copy_values(old, new)


def _buffer_for(owner: Any, shape: tuple[int, ...]) -> tuple[NDArray[Any], Any]:
    """An array for a dataset's or an attribute's values, and its HDF5 type.

    h5py's conversions change some values, so they are used only where references must be moved.
    """
    kind = owner.get_type().copy()
    if kind.detect_class(h5t.REFERENCE):
        return np.zeros(shape, owner.dtype), h5t.py_create(owner.dtype)
    return np.zeros(shape, f"V{kind.get_size()}"), kind


def _holds_pointers(object_id: Any) -> bool:
    """Whether it is a dataset that stores such values itself."""
    is_dataset = isinstance(object_id, h5d.DatasetID) and _has_pointers(object_id.get_type())
    return is_dataset and object_id.get_create_plist().get_layout() != h5d.VIRTUAL


def _has_pointers(kind: Any) -> bool:
    """Whether values of this type refer to other places in their file."""
    if kind.get_class() == h5t.COMPOUND:
        return any(_has_pointers(kind.get_member_type(i)) for i in range(kind.get_nmembers()))
    if kind.get_class() == h5t.ARRAY:
        return _has_pointers(kind.get_super())
    is_text = kind.get_class() == h5t.STRING
    return kind.is_variable_str() if is_text else kind.get_class() in (h5t.VLEN, h5t.REFERENCE)


def copy_file(source: Any, path: Path, rewrite: Rewrite) -> None:
    """`source` is an h5py file. The copy can be read by HDF5 1.8, if the original can."""
    creation = _with_orders_of(h5g.open(source.id, b"/"), h5p.create(h5p.FILE_CREATE))
    creation.set_userblock(source.userblock_size)
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_LATEST)
    with h5py.File(h5f.create(os.fsencode(path), h5f.ACC_TRUNC, creation, access)) as target:
        copy = _Copy(source.id, target.id, rewrite)
        for link in links(source.id):
            with io_error_context(link.name.decode(errors="replace")):
                copy.make_link(link)
        copy.finish_objects()
    with Path(source.filename).open("rb") as old, path.open("r+b") as new:
        new.write(old.read(source.userblock_size))
