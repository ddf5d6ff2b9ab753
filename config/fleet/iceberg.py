#!/usr/bin/env python3
"""Add the Parquet files of tidegate's `file` sinks to an Iceberg table that is partitioned by day.

The table refers to the files where they are, so keep them there. A file that is in the table is passed over, so this
can be run again at any time. It needs: pip install 'pyiceberg[pyarrow,sql-sqlite,pyiceberg-core]'
"""

import argparse
from pathlib import Path

from pyarrow import fs, parquet
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table import Table
from pyiceberg.transforms import DayTransform

FILES_IN_A_COMMIT = 5000


def find_files(folder: str) -> list[str]:
    """The finished files below a folder, as URIs. Those that are being written have other names."""
    uri = folder if "://" in folder else f"file://{Path(folder).resolve()}"
    scheme, path = uri.split("://", 1)
    system = fs.LocalFileSystem() if scheme == "file" else fs.FileSystem.from_uri(uri)[0]
    found = system.get_file_info(fs.FileSelector(path, recursive=True))
    return [f"{scheme}://{file.path}" for file in found if file.is_file and Path(file.path).match("records-*.parquet")]


def open_table(catalog: Catalog, name: str, example: str) -> Table:
    """The table, which is made with the columns of the example file if it is missing."""
    if not catalog.table_exists(name):
        catalog.create_namespace_if_not_exists(Catalog.namespace_from(name))
        schema = parquet.read_schema(example.removeprefix("file://"))
        with catalog.create_table_transaction(name, schema) as creation, creation.update_spec() as partitions:
            partitions.add_field("time", DayTransform(), "day")
    return catalog.load_table(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="a path or a URI; the gateways' folders may be anywhere below it")
    parser.add_argument("--catalog", default="default", help="its name in pyiceberg's configuration")
    parser.add_argument("--table", default="tidegate.records")
    arguments = parser.parse_args()
    try:
        files = find_files(arguments.folder)
    except OSError as error:
        parser.error(str(error))
    if not files:
        print(f"there is no Parquet file below {arguments.folder} yet")
        return
    try:
        catalog = load_catalog(arguments.catalog)
    except ValueError as error:
        parser.error(f"the catalog {arguments.catalog} is not configured: {error}")
    table = open_table(catalog, arguments.table, files[0])
    # A file's name comes from its content, so a copy in another folder is known too.
    known = {Path(task.file.file_path).name for task in table.scan().plan_files()}
    new = sorted({Path(file).name: file for file in files if Path(file).name not in known}.values())
    for start in range(0, len(new), FILES_IN_A_COMMIT):
        table.add_files(new[start : start + FILES_IN_A_COMMIT])
    print(f"added {len(new)} files to {arguments.table}, which had {len(known)}")


if __name__ == "__main__":
    main()
