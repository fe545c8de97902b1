"""The htslib that pysam ships, called from compiled code: pysam's reads are Python objects, which cost more
than all the rest of calling and keep threads waiting for the interpreter.

Addresses are plain integers. The layout of a record has been htslib's public interface since version 1.10.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from pysam import libchtslib

from warploci.device.vectors import intrinsic
from warploci.errors import InputError
from warploci.formats.output import StrPath
from warploci.formats.text import CUT_SHORT

_LIBRARY = ctypes.CDLL(libchtslib.__file__)
_ADDRESS, _TEXT, _INT = ctypes.c_ssize_t, ctypes.c_char_p, ctypes.c_int
UNPLACED = -2  # HTS_IDX_NOCOOR: in place of a contig, the unmapped reads at the end of a file
USER_OWNS_STRUCT = 1
_SILENT_FAIL = 2
# bam1_t of htslib/sam.h
RECORD = np.dtype(
    [
        ("pos", "i8"),
        ("tid", "i4"),
        ("bin", "u2"),
        ("qual", "u1"),
        ("l_extranul", "u1"),
        ("flag", "u2"),
        ("l_qname", "u2"),
        ("n_cigar", "u4"),
        ("l_qseq", "i4"),
        ("mtid", "i4"),
        ("mpos", "i8"),
        ("isize", "i8"),
        ("id", "u8"),
        ("data", "i8"),
        ("l_data", "i4"),
        ("m_data", "u4"),
        ("mempolicy", "u4"),
    ],
    align=True,
)


def _for_python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, _LIBRARY))


def _for_kernels(name: str, signature: Any) -> Any:
    # By a name, not an address, so that compiled code can be cached.
    binding.add_symbol(f"warploci_{name}", ctypes.cast(_LIBRARY[name], ctypes.c_void_p).value)
    return types.ExternalFunction(f"warploci_{name}", signature)


_open = _for_python("hts_open", _ADDRESS, _TEXT, _TEXT)
_close = _for_python("hts_close", _INT, _ADDRESS)
_set_reference = _for_python("hts_set_fai_filename", _INT, _ADDRESS, _TEXT)
_read_header = _for_python("sam_hdr_read", _ADDRESS, _ADDRESS)
_free_header = _for_python("sam_hdr_destroy", None, _ADDRESS)
_load_index = _for_python("sam_index_load3", _ADDRESS, _ADDRESS, _TEXT, _TEXT, _INT)
_free_index = _for_python("hts_idx_destroy", None, _ADDRESS)
blocks_of = _for_python("hts_get_bgzfp", _ADDRESS, _ADDRESS)
free_record = _for_python("bam_destroy1", None, _ADDRESS)
free_iterator = _for_python("hts_itr_destroy", None, _ADDRESS)

query = _for_kernels("sam_itr_queryi", types.intp(types.intp, types.intc, types.int64, types.int64))
next_record = _for_kernels("hts_itr_next", types.intc(types.intp, types.intp, types.intp, types.intp))
end_query = _for_kernels("hts_itr_destroy", types.void(types.intp))
find_tag = _for_kernels("bam_aux_get", types.intp(types.intp, types.intp))


@intrinsic
def memory_at(_: Any, address: Any, count: Any, dtype: Any) -> Any:
    """An array over htslib's memory, for compiled code."""
    result = types.Array(dtype.instance_type, 1, "C", aligned=False)

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, size = context.make_array(result)(context, builder), cgutils.intp_t(result.dtype.bitwidth // 8)
        data = builder.inttoptr(values[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[values[1]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return result(types.intp, types.intp, dtype), code


def _encoded(path: StrPath) -> bytes:
    return os.fsencode(Path(path).absolute())  # htslib would take some relative names for addresses


@contextmanager
def opened(path: StrPath, reference: StrPath) -> Iterator[int]:
    """A BAM or CRAM file, past its header."""
    if not (file := _open(_encoded(path), b"r")):
        raise InputError(path, "cannot be opened", "If there are very many files, raise `ulimit -n`.")
    header = 0
    try:
        if _set_reference(file, _encoded(reference)) or not (header := _read_header(file)):
            raise InputError(path, "cannot be read as BAM or CRAM", CUT_SHORT, "header")
        yield file
    finally:
        _free_header(header)
        _close(file)


@contextmanager
def loaded_index(file: int, path: StrPath, index_path: StrPath | None) -> Iterator[int]:
    """A BAM file's index serves all who have the file open. A CRAM file's belongs to `file`."""
    if not (index := _load_index(file, _encoded(path), index_path and _encoded(index_path), _SILENT_FAIL)):
        raise InputError(path, "has no index", "Make one with `samtools index`.")
    try:
        yield index
    finally:
        _free_index(index)
