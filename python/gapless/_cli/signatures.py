"""Tells raw numbers from files with a header of their own, which a bound would destroy."""

import re

LONGEST = 64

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
    "SEG-Y": rb"C[ 0]1 [ -~]{28}|\xc3[\x40\xf0]\xf1\x40[\x40-\xf9]{28}",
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


def why_not_raw(head: bytes) -> str | None:
    """`head` is the file's first `LONGEST` bytes."""
    for name, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return (
                f"it is in {name} format, whose header is not numbers; "
                "save the array as a .npy file, or leave out the bound"
            )
    return None
