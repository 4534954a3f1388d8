"""Write a table in parts, as --output does."""

from bayesrun.formats.tables.writing import row_writer


def write_rows(parts, path):
    writer = row_writer(path)
    writer.write([writer.pack(0, parts)])
