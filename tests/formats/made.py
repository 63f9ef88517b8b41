"""Files that tests make."""

import io
import re
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def workbook(merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(content := io.BytesIO())
    return content.getvalue()


def with_sheet_xml(book, pattern, replacement):
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files["xl/worksheets/sheet1.xml"], count = re.subn(pattern, replacement, files["xl/worksheets/sheet1.xml"])
    assert count
    return zipped(files)


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files, compression=""):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data := data.encode() if isinstance(data, str) else data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def parquet(columns, metadata=None, **settings):
    table = pa.table(columns)
    pq.write_table(table.replace_schema_metadata(metadata), content := io.BytesIO(), **settings)
    return content.getvalue()
