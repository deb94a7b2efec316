"""Known formats that are not read. Some would pass for CSV or for a text, and give rows of nonsense."""

import re

from chunkwise.pipeline.core.database_urls import file_dialect
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member

_EXPORT = "Export its rows as CSV, JSON Lines or Parquet."
_BY_FIRST_BYTES = {
    rb"%PDF-\d": ("a PDF file", "Extract its text first."),
    rb"7z\xbc\xaf|Rar!\x1a": ("a 7z or RAR archive", "Unpack it, and give the folder."),
    rb"ARROW1\0|FEA1\0|\xff{4}..\0\0": ("an Arrow or Feather file", _EXPORT),
    rb"Obj\x01": ("an Avro file", _EXPORT),
    rb"\x89HDF": ("an HDF5 file", _EXPORT),
    rb"\x93NUMPY": ("a NumPy array", _EXPORT),
    rb"\x80[\x02-\x05]": ("a Python pickle", _EXPORT),
    rb"<stata_dta>|\$FL[23]@|RD[AXB]\d\n|X\n\0\0\0": ("a file of Stata, SPSS or R", _EXPORT),
}
# In a label's folder, such a file may well be one text.
_BY_ENDING = {
    r"ya?ml": "YAML without Rasa's `nlu` key",
    r"toml|ini": "a file of settings",
    r"sql": "an SQL script",
    r"md|markdown|rst|tex|rtf|docx?|odt|pptx?": "a document",
    r"eml|mbox|msg": "mail",
    r"conllu?|iob|bio": "a file of tagged words",
    r"html?|xml": "a web page or XML",
    r"orc|sas7bdat|dta|mat|npz|tfrecords?|dbf|mdb|accdb|numbers": "in another program's own format",
}


def refuse_binary_format(member: Member, start: bytes) -> None:
    if file_dialect(start):
        raise InputError(
            f"{member.shown} is a database, which is not read here. Give its path on this machine, and "
            "--table."
        )
    for first_bytes, (what, remedy) in _BY_FIRST_BYTES.items():
        if re.match(first_bytes, start, re.DOTALL):
            raise InputError(f"{member.shown} is {what}, which is not read here. {remedy}")


def refuse_by_ending(member: Member) -> None:
    for endings, what in _BY_ENDING.items():
        if re.fullmatch(endings, member.suffix[1:]):
            raise InputError(f"{member.shown} is {what}, which is not read. {_EXPORT}")
