"""Conversion of STIX 2 objects, the JSON format for threat intelligence, to facts and nodes."""

from targi.io.table import Record

_FACT_COLUMN_BY_PROPERTY = {
    "source_ref": "head",
    "relationship_type": "relation",
    "target_ref": "tail",
    "confidence": "weight",
    "start_time": "time",
    "stop_time": "end_time",
}
_HEAD_FIELDS = frozenset(("head", "source", "from", "src"))  # no STIX object has one of these
_METADATA_TYPES = ("marking-definition", "extension-definition", "language-content")


def is_stix_object(record: Record) -> bool:
    """Return whether `record` has an id such as `malware--<UUID>`, and either that type or a STIX version."""
    object_type = get_stix_type(record)
    if not object_type or "spec_version" in record:
        return bool(object_type)
    # The version is optional, and an edge of another format may have an id such as `knows--1`.
    return object_type == record.get("type") and _HEAD_FIELDS.isdisjoint(record)


def get_stix_type(record: Record) -> str:
    """Return the type in the identifier of `record`, or an empty string."""
    object_type, separator, _ = str(record.get("id")).partition("--")
    return object_type if separator else ""


def get_stix_skip_reason(record: Record) -> str | None:
    """Return why an object is neither a fact nor an entity, as a plural noun phrase, or None."""
    object_type = get_stix_type(record)
    if object_type in _METADATA_TYPES:
        return "STIX markings, translations and extension definitions"
    is_withdrawn = record.get("revoked") is True or record.get("x_mitre_deprecated") is True
    return "revoked or deprecated relationships" if is_withdrawn and object_type == "relationship" else None


def convert_stix_relationship(record: Record) -> Record:
    """Return the fact that a relationship object states."""
    return {column: record[name] for name, column in _FACT_COLUMN_BY_PROPERTY.items() if name in record}


def convert_stix_entity(record: Record) -> Record:
    """Return the node of any other object, with its scalar properties. An observable is named by its value."""
    properties = {
        name: value
        for name, value in record.items()
        if type(value) in (str, bool) and name != "spec_version" and not name.endswith("_ref")
    }
    return {"id": record["id"], "name": record.get("value"), **properties, "type": get_stix_type(record)}
