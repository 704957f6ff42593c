"""Tells raw numbers from files with a header of their own, which a bound would destroy."""

import re

# Each fixes about 32 bits or more, so that raw numbers do not match by chance.
_SIGNATURES = {
    "safetensors": rb"(?!\0{4})...[\0-\x05]\0{4}\s*\{\s*[\"}]",
    "gapless": rb"\x89GP[FLS]",
    "zip": rb"PK\x03\x04",
    "HDF5 or netCDF-4": rb"\x89HDF\r\n\x1a\n",
    "HDF4": rb"\x0e\x03\x13\x01",
    "netCDF": rb"CDF[\x01\x02\x05]",
    "GRIB": rb"GRIB...[\x01\x02]",
    "FITS": rb"SIMPLE  =",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "MATLAB": rb"MATLAB \d",
    "NRRD": rb"NRRD000",
    "VTK": rb"# vtk |<VTKFile",
    "XML": rb"<\?xml",
    "WAV or other RIFF": rb"RIFF....[A-Z]{3}",
    "GGUF": rb"GGUF",
    "Parquet": rb"PAR1",
    "Arrow": rb"ARROW1",
    "pickle": rb"\x80[\x04\x05]\x95....\0{4}[\x8c}\](]|\x80\x02(\x8a\x0al\xfc|cnumpy)",
    "gzip": rb"\x1f\x8b\x08[\0\x08]",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\0",
    "Zstd": rb"\x28\xb5\x2f\xfd",
}


def format_of(head: bytes) -> str | None:
    """`head` is the file's first bytes. SEG-Y has no signature, and `segy_layout` recognises it."""
    found = (name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL))
    return next(found, None)
