"""The files of Stata, SPSS and SAS, and FITS tables, through their readers."""

import io
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from empbayes._base.errors import InputError
from empbayes._base.extras import optional
from empbayes.tables.table import Table, connect

type Read = tuple[Any, tuple[str, ...]]  # a pandas frame, and notes


def _readstat(reader: str, file: io.BytesIO, encoding: str | None) -> Read:
    frame, about = getattr(optional("pyreadstat", "readstat"), reader)(file, encoding=encoding)
    coded = ", ".join(about.variable_value_labels)
    return frame, (f"read the codes of {coded}, not their value labels.",) * bool(coded)


def _fits(file: io.BytesIO, encoding: str | None) -> Read:
    tables = optional("astropy.table", "fits")
    with warnings.catch_warnings(record=True) as caught:  # such as that the file has further tables
        warnings.simplefilter("always")
        table = tables.Table.read(file, format="fits", unit_parse_strict="silent", character_as_bytes=False)
    arrays = [name for name in table.colnames if table[name].ndim > 1]
    for name in arrays:
        table[name] = [str(cell.tolist()) for cell in table[name]]
    return table.to_pandas(), tuple(str(each.message) for each in caught)


# Each kind's first bytes, and its reader.
KINDS: dict[bytes, tuple[str, Callable[[io.BytesIO, str | None], Read]]] = {
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": ("Stata", partial(_readstat, "read_dta")),
    rb"\$FL[23]": ("SPSS", partial(_readstat, "read_sav")),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", partial(_readstat, "read_sas7bdat")),
    rb"HEADER RECORD\*{7}LIB": ("SAS transport", partial(_readstat, "read_xport")),
    rb"SIMPLE  = ": ("FITS", _fits),
}


def signature(content: bytes) -> bytes | None:
    return next((start for start in KINDS if re.match(start, content)), None)


def load(path: Path, content: bytes, start: bytes, encoding: str | None) -> Table:
    kind, read = KINDS[start]
    try:
        frame, notes = read(io.BytesIO(content), encoding)
    except InputError:
        raise
    except Exception as error:  # each reader has its own
        raise InputError(f"Cannot read {path} as {kind}: {error}") from None
    names, database = list(map(str, frame.columns)), connect()
    database.from_df(frame.set_axis([f"c{i}" for i in range(len(names))], axis=1)).create("cells")
    return Table(path, names, ",", 0, database, typed=True, notes=notes)
