"""The YAML file that overrides the inferred mapping. `TableMapping.to_summary` has the same syntax."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from targi.errors import TargiError, join_truncated, validate_choice
from targi.io.databases.catalog import Columns, Reference, SourceTable

ROW_KINDS = ("entities", "facts", "standalone", "ignored")
_TEXT_KEYS = ("rows", "type", "relation")
_COLUMN_LIST_KEYS = ("key", "name", "attributes", "ignore", "head")
_COLUMN_KEYS = ("description", "type_column", "relation_column", "weight", "time", "end_time")
_REFERENCE_KEYS = ("table", "columns", "type", "relation")
_NULL_SPELLINGS = ("", "~", "null")


@dataclass
class TableOverride:
    """The user's settings for one table.

    Attributes:
        texts: The values of the keys that take any text.
        columns: The values of the keys that take columns. Null gives no columns.
        references: The foreign keys by their columns, or None for columns that are not one.
        keyless_targets: The columns of the foreign keys that refer to their table's key, which is not known yet.
        relations: The relations of foreign keys, by their columns.
    """

    texts: dict[str, str] = field(default_factory=dict)
    columns: dict[str, Columns] = field(default_factory=dict)
    references: dict[Columns, Reference | None] = field(default_factory=dict)
    keyless_targets: set[Columns] = field(default_factory=set)
    relations: dict[Columns, str] = field(default_factory=dict)

    @property
    def named_columns(self) -> set[str]:
        """The columns that the settings use, which must therefore be read."""
        used_columns = [columns for key, columns in self.columns.items() if key != "ignore"]
        used_columns += [columns for columns, reference in self.references.items() if reference]
        return {column for columns in used_columns for column in columns}


def read_mapping_file(path: str | None, tables: Mapping[str, SourceTable]) -> dict[str, TableOverride]:
    """Return the override of each of `tables`, which is empty unless the file at `path` has one.

    Raises:
        TargiError: If the file is unreadable, or has an unknown key, table or column.
    """
    overrides = {name: TableOverride() for name in tables}
    if path is None:
        return overrides
    try:
        document = yaml.load(Path(path).expanduser().read_bytes(), yaml.BaseLoader)  # a column named `no` stays text
    except (OSError, yaml.YAMLError) as error:
        raise TargiError(f"cannot read the mapping {path}: {getattr(error, 'strerror', None) or error}") from error
    entries = _validate_entries(document, ["tables"], str(path)).get("tables", {})
    for name, entry in _validate_entries(entries, tables, f"{path}: tables").items():
        settings = {"rows": entry} if isinstance(entry, str) else entry
        overrides[name] = _parse_table(settings, tables[name], tables, f"{path}: {name}")
    return overrides


def _parse_table(entry: object, table: SourceTable, tables: Mapping[str, SourceTable], location: str) -> TableOverride:
    override = TableOverride()
    keys = [*_TEXT_KEYS, *_COLUMN_LIST_KEYS, *_COLUMN_KEYS, "references"]
    for key, value in _validate_entries(entry, keys, location).items():
        key_location = f"{location}.{key}"
        if key in _TEXT_KEYS:
            override.texts[key] = _validate_text(value, key_location)
        elif key == "references":
            for name, target in _validate_entries(value, None, key_location).items():
                columns = _parse_columns(name, table, key_location)
                _parse_reference(target, columns, override, tables, f"{key_location}.{name}")
        else:
            override.columns[key] = _parse_columns(value, table, key_location)
            if key in _COLUMN_KEYS and len(override.columns[key]) > 1:
                raise TargiError(f"{key_location} must be one column, not {value!r}")
    if "rows" in override.texts:
        validate_choice(f"{location}.rows", override.texts["rows"], ROW_KINDS)
    return override


def _parse_reference(
    entry: object, columns: Columns, override: TableOverride, tables: Mapping[str, SourceTable], location: str
) -> None:
    """Add the foreign key `columns` to `override`. An entry with only `relation` renames the inferred one."""
    if entry in _NULL_SPELLINGS:
        override.references[columns] = None
        return
    settings = _validate_entries({"table": entry} if isinstance(entry, str) else entry, _REFERENCE_KEYS, location)
    if "relation" in settings:
        override.relations[columns] = _validate_text(settings["relation"], f"{location}.relation")
    if "table" in settings:
        target = tables[validate_choice(f"{location}.table", settings["table"], tables)]
        target_columns = _parse_columns(settings.get("columns", []), target, f"{location}.columns")
        override.references[columns] = Reference(columns, target.name, target_columns)
        if not target_columns:
            override.keyless_targets.add(columns)
    elif "type" in settings:
        override.references[columns] = Reference(columns, _validate_text(settings["type"], f"{location}.type"), ())


def _parse_columns(value: object, table: SourceTable, location: str) -> Columns:
    """Parse a list of columns, one column, several that are separated by commas, or null."""
    if isinstance(value, str) and value in table.columns:
        return (value,)
    if value in _NULL_SPELLINGS:
        return ()
    names = value if isinstance(value, list) else [name.strip() for name in _validate_text(value, location).split(",")]
    return tuple(validate_choice(location, name, table.columns) for name in names)


def _validate_entries(value: object, keys: Collection[str] | None, location: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise TargiError(f"{location} must have `key: value` entries, not {value!r}")
    for key in value:
        if keys is not None and key not in keys:
            raise TargiError(f"{location} has the unknown key {key!r}; expected {join_truncated(list(keys), 20)}")
    return value


def _validate_text(value: object, location: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise TargiError(f"{location} must be a name, not {value!r}")
    return value.strip()
