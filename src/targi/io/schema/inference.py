"""Resolution of a table's layout from the user's options, its header, a reference layout or its values."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from targi.errors import TargiError
from targi.graph.labels import normalize_label
from targi.io.encoded_columns import EncodedColumns, read_columns
from targi.io.options import ReadOptions
from targi.io.schema.column_order import (
    ColumnOrder,
    ColumnProfile,
    InferredColumnOrder,
    infer_column_order,
    is_certain_header,
    is_possible_header,
)
from targi.io.schema.entity_kinds import extract_kind, is_id_column_name, is_known_kind
from targi.io.schema.errors import build_ambiguous_order_error, build_first_row_error
from targi.io.schema.extra_columns import (
    FALSE_SPELLINGS,
    SIGN_SUFFIXES,
    TRUE_SPELLINGS,
    TRUTH_NAMES,
    WEIGHT_NAMES,
    classify_time_columns,
    contains_only,
    find_attribute_columns,
    find_fact_attribute_columns,
    find_flag_columns,
    find_requested_attribute_columns,
    list_flag_candidates,
)
from targi.io.schema.header import (
    UNAMBIGUOUS_RELATION_NAMES,
    NamedColumns,
    TableHeader,
    find_header,
    find_modal_width,
    has_columns,
    match_column_names,
    normalize_column_name,
)
from targi.io.schema.id_spaces import NO_ID_SPACES, IdSpaceResolver, find_type_columns
from targi.io.schema.id_suffixes import find_id_suffixes
from targi.io.schema.layout import OrderOrigin, TableLayout
from targi.io.table import DATA_FRAME_FORMAT, InputTable, TableSelection, format_row

DEFAULT_COLUMN_ORDER = ColumnOrder(0, 1, 2)
MAX_CANDIDATE_COLUMNS = 12  # bounds the memory used when no name identifies the columns to read
GEPHI_EDGE_TYPES = {"directed", "undirected", "mixed", "mutual"}  # Gephi's `Type` column is not the relation
EDGE_ATTRIBUTE_NAME = re.compile(  # normalized names of columns that are never the relation, including the empty name
    r"|unnamed\d*|(edge|humanreadable)?id|\w+ids|index|weight|score|confidence|value|count|negated|(un)?directed"
    r"|colou?r|url|provenance|notes?|comments?|remarks?|description|date|(end)?time(stamp|set)?|start|end"
    r"|(head|tail|source|target|subject|object)\w*"
)
INTERVAL_NAMES = re.compile("fromto|startend")  # of a head and a tail column that may instead bound a time interval


class ReferenceLayout(NamedTuple):
    """The layout of a command's first file, which later files follow unless they have their own header.

    Attributes:
        layout: That layout, or None if the graph was not read from a file.
        relations: The known relation labels, which identify the relation column of a later file.
        is_binding: Whether the order applies even if no known relation occurs in the later file. True for queries,
            candidates and targets; False for further files of facts.
    """

    layout: TableLayout | None
    relations: Container[str]
    is_binding: bool


def find_fact_header(table: InputTable, options: ReadOptions, reference: ReferenceLayout | None) -> TableHeader | None:
    """Find a header that has standard names, those of `options.columns`, or those that `reference` reads."""
    groups = [] if options.requested_indices else options.column_groups
    return find_header(table, [*groups, *filter(None, [_get_reference_names(reference)])])


def find_requested_names(names: list[str], options: ReadOptions) -> list[str]:
    """Return the first group of names in `options.columns` that the header `names` has, or an empty list."""
    groups = [] if options.requested_indices else options.column_groups
    return next((group for group in groups if has_columns(names, group)), [])


def _get_reference_names(reference: ReferenceLayout | None) -> list[str]:
    """Return the names of the reference's head, relation and tail columns, if no row of facts could have them."""
    layout = reference.layout if reference else None
    if layout is None or layout.header is None:
        return []
    names = [layout.header[column] for column in layout.order.columns]
    entity_names = names[0], names[-1]
    is_distinctive = all(is_id_column_name(name) or is_known_kind(name) for name in entity_names)
    return names if is_distinctive and len(set(names)) == len(names) else []


class _CountLine(NamedTuple):
    """A first line that contains only the number of rows, as in OpenKE's files."""

    line_number: int
    row_count: int


@dataclass
class LayoutResolver:
    """Determines the layout of one table of facts, reading its data only once.

    Attributes:
        table: The table.
        header: The result of `find_fact_header`. If that is None, it is set when the data reveals a header.
        options: The user's options.
        reference: The layout to follow, unless this is the command's first table.
    """

    table: InputTable
    header: TableHeader | None
    options: ReadOptions
    reference: ReferenceLayout | None = None

    def resolve_layout(self) -> tuple[TableLayout, EncodedColumns]:
        """Return the layout and the columns that were read. The first of these that applies determines the order.

        1. The reference layout, if it has the same header.
        2. `options.columns`. Later files ignore its numbers, and queries with a standard header ignore its names.
        3. The names in the header: standard ones, or those of the reference layout.
        4. The reference layout, if the relations confirm it or it is binding.
        5. The values in the columns.

        Raises:
            TargiError: If the layout is ambiguous. The message gives the option that selects the likeliest one.
        """
        names = self._column_names
        reference_layout = self._reference_layout
        if reference_layout and names and tuple(names) == reference_layout.header:
            return self._resolve_with_order(reference_layout.order, "the first file")
        named = match_column_names(names)
        if self.reference is None and (indices := self.options.requested_indices):
            if (
                0
                < (width := len(names) or max((row.width for row in self.table.preview_rows), default=0))
                <= max(indices)
            ):
                raise TargiError(f"{self.table.name} has {width} columns, but column {max(indices) + 1} was requested")
            return self._resolve_with_order(ColumnOrder.from_columns(indices), "your choice")
        requested_names = find_requested_names(names, self.options)
        if requested_names and not (self._has_binding_reference and named.has_head_and_tail):
            return self._resolve_with_order(self._find_named_order(requested_names), "your choice")
        if named.has_head_and_tail:
            return self._resolve_from_header(named)
        reference_names = _get_reference_names(self.reference)
        if (
            self._has_binding_reference
            and reference_names
            and has_columns(names, reference_names)
            and not named.relations
        ):
            return self._resolve_with_order(self._find_named_order(reference_names), "the first file")
        return self._resolve_from_data()

    @property
    def _width(self) -> int:
        return len(self._column_names) or find_modal_width(self.table)

    @property
    def _column_names(self) -> list[str]:
        return self.header.names if self.header else []

    @property
    def _reference_layout(self) -> TableLayout | None:
        return self.reference.layout if self.reference else None

    @property
    def _has_binding_reference(self) -> bool:
        return self.reference is not None and self.reference.is_binding

    def _find_named_order(self, requested_names: list[str]) -> ColumnOrder:
        """Convert names that the header has to column indices."""
        names = self._column_names
        normalized_names = [normalize_column_name(name) for name in names]
        columns = [
            names.index(name) if name in names else normalized_names.index(normalize_column_name(name))
            for name in requested_names
        ]
        return ColumnOrder.from_columns(columns)

    def _resolve_with_order(self, order: ColumnOrder, origin: OrderOrigin) -> tuple[TableLayout, EncodedColumns]:
        had_header = self.header is not None
        skipped_counts = self.table.skipped_counts.copy()
        encoded = self._read_columns(order.columns, check_width=had_header)
        if not had_header and len(encoded):
            encoded = self._extract_unrecognized_header(encoded)
        if not had_header and self.header:  # its names may identify further columns
            self.table.skipped_counts = skipped_counts
            encoded = self._read_columns(order.columns, check_width=False)
        has_inferred_header = not had_header and self.header is not None  # the user may have expected a fact there
        return self._build_layout(order, origin, encoded, needs_note=has_inferred_header), encoded

    def _resolve_from_header(self, named: NamedColumns) -> tuple[TableLayout, EncodedColumns]:
        """Resolve a table whose header names the head and the tail. The relation column may need inference."""
        assert named.head is not None
        assert named.tail is not None
        names = self._column_names
        if time_notation := self._classify_interval_columns(named):
            return self._resolve_with_interval([named.head, named.tail], is_ambiguous=time_notation == "years")
        candidates, encoded = self._read_relation_candidates(named)
        relation = next((column for column in named.relations if column in candidates), None)
        order = ColumnOrder(named.head, relation, named.tail)
        if named.conflicting is not None:
            ambiguity = f"column {named.conflicting + 1} ({names[named.conflicting]!r}) could also be the head or tail"
            self._raise_ambiguous_order(InferredColumnOrder(order, ambiguity=ambiguity), encoded)
        if relation is not None:
            self._check_relation_is_unique(order, named.conflicting_relation, encoded)
            order = self._check_relation_is_not_truth(order, encoded)
            return self._build_layout(order, "the header", encoded, needs_note=False), encoded

        profile = ColumnProfile(encoded)
        text_columns = [
            column
            for column in candidates
            if not profile.is_numeric(column) and (len(names) == 3 or profile.cardinalities[column] > 1)
        ]
        if not text_columns:  # an edge list
            return self._build_layout(order, "the header", encoded, needs_note=True), encoded
        best = order._replace(relation=min(text_columns, key=lambda column: profile.cardinalities[column]))
        if len(names) > 3:
            ambiguity = "no column has a standard name for the relation"
            self._raise_ambiguous_order(InferredColumnOrder(best, (order,), ambiguity), encoded)
        return self._build_layout(best, "the data", encoded, needs_note=True), encoded

    def _classify_interval_columns(self, named: NamedColumns) -> str | None:
        """Return the notation of `from` and `to` if they contain times, and two other columns could be the entities."""
        assert named.head is not None
        assert named.tail is not None
        names = [normalize_column_name(name) for name in self._column_names]
        used_columns = [named.head, named.tail, *named.relations[:1]]
        others = [name for column, name in enumerate(names) if column not in used_columns]
        other_count = sum(not EDGE_ATTRIBUTE_NAME.fullmatch(name) for name in others)
        if self.table.content or other_count < 2 or not INTERVAL_NAMES.fullmatch(names[named.head] + names[named.tail]):
            return None
        skipped_counts = self.table.skipped_counts.copy()
        encoded = self._read_columns([named.head, named.tail])
        self.table.skipped_counts = skipped_counts
        return classify_time_columns(encoded, [named.head, named.tail])

    def _resolve_with_interval(self, interval: list[int], is_ambiguous: bool) -> tuple[TableLayout, EncodedColumns]:
        """Resolve a table in which the columns `interval` have the names of a head and a tail, but contain times."""
        encoded = self._read_columns(
            [column for column in range(self._width) if column not in interval][:MAX_CANDIDATE_COLUMNS]
        )
        inferred = self._infer_order(encoded, has_count_line=False)
        if is_ambiguous and not inferred.ambiguity:
            start, end = (self._column_names[column] for column in interval)
            inferred = inferred._replace(ambiguity=f"the columns {start!r} and {end!r} seem to contain years, not ids")
        if inferred.ambiguity:
            self._raise_ambiguous_order(inferred, encoded)
        return self._build_layout(inferred.best, "the data", encoded, needs_note=True), encoded

    def _check_relation_is_unique(self, order: ColumnOrder, other_column: int | None, encoded: EncodedColumns) -> None:
        """Raise `TargiError` if `other_column` has a relation's name too, and groups the rows differently."""
        if other_column is None or order.relation is None or not encoded.get_distinct_values(other_column):
            return
        pairs = set(zip(encoded.codes[order.relation].tolist(), encoded.codes[other_column].tolist(), strict=True))
        cardinalities = ColumnProfile(encoded).cardinalities
        if len(pairs) > min(cardinalities[order.relation], cardinalities[other_column]):
            names = self._column_names
            ambiguity = f"either {names[order.relation]!r} or {names[other_column]!r} could be the relation"
            alternative = order._replace(relation=other_column)
            self._raise_ambiguous_order(InferredColumnOrder(order, (alternative,), ambiguity), encoded)

    def _check_relation_is_not_truth(self, order: ColumnOrder, encoded: EncodedColumns) -> ColumnOrder:
        """Return `order`, without its relation if that is a `label` of true and false.

        Raises:
            TargiError: If the labels are 1 and 0, which could also be the ids of two relations.
        """
        if order.relation is None or not self.header or self.table.has_final_labels:
            return order
        name = self.header.names[order.relation]
        is_named = normalize_column_name(name) in TRUTH_NAMES
        if not is_named or not contains_only(encoded, order.relation, (*TRUE_SPELLINGS, *FALSE_SPELLINGS)):
            return order
        edge_list_order = order._replace(relation=None)
        if contains_only(encoded, order.relation, ("true", "false", "yes", "no")):
            return edge_list_order
        if set(encoded.get_distinct_values(order.relation)) == {"0", "1"}:
            ambiguity = f"column {order.relation + 1} ({name!r}) may mark rows as false with 0, or contain relation ids"
            self._raise_ambiguous_order(InferredColumnOrder(edge_list_order, (order,), ambiguity), encoded)
        return order

    def _read_relation_candidates(self, named: NamedColumns) -> tuple[list[int], EncodedColumns]:
        """Return the columns that may be the relation, and the data of those and of the head and tail."""
        names = self._column_names
        entity_columns = [column for column in (named.head, named.tail) if column is not None]
        named_relations = list(named.relations)
        normalized_names = [normalize_column_name(name) for name in names]
        required_columns = entity_columns + ([] if named.conflicting_relation is None else [named.conflicting_relation])
        if named_relations and normalized_names[named_relations[0]] in UNAMBIGUOUS_RELATION_NAMES:
            return named_relations[:1], self._read_columns(required_columns + named_relations[:1])
        attribute_columns = find_attribute_columns(names, len(names), self.options, entity_columns)
        excluded = [*entity_columns, *find_type_columns(names), *attribute_columns.values()]
        others = [column for column, name in enumerate(normalized_names) if not EDGE_ATTRIBUTE_NAME.fullmatch(name)]
        candidates = [column for column in dict.fromkeys(named_relations + others) if column not in excluded]
        candidates = candidates[:MAX_CANDIDATE_COLUMNS]
        encoded = self._read_columns(required_columns + candidates)
        # In Gephi's exports, `Label` may be empty and `Type` is the direction.
        candidates = [
            column
            for column in candidates
            if encoded.get_distinct_values(column) and not _is_direction_column(encoded, column)
        ]
        return candidates, encoded

    def _resolve_from_data(self) -> tuple[TableLayout, EncodedColumns]:
        """Resolve a table that has no header, or whose header does not name the head and the tail."""
        width = self._width
        if width < 2:
            self._raise_too_few_columns()
        columns = list(range(min(width, MAX_CANDIDATE_COLUMNS)))
        if sum(map(is_id_column_name, self._column_names)) >= 2:  # then attributes need no dictionary encoding
            attribute_columns = find_attribute_columns(self._column_names, width, self.options).values()
            columns = [column for column in columns if column not in attribute_columns]
        count_line = self._find_count_line()
        encoded = self._read_columns(columns, first_line=count_line.line_number + 1 if count_line else 1)
        if count_line and count_line.row_count != len(encoded):
            raise TargiError(
                f"{self.table.name} starts with the row count {count_line.row_count:,}, but has {len(encoded):,} rows. "
                f"If the file is complete, correct or delete line {count_line.line_number}"
            )
        if not len(encoded):
            return self._build_layout(
                ColumnOrder.from_columns(columns[:3]), "the data", encoded, needs_note=False
            ), encoded
        if not self.header:
            encoded = self._extract_unrecognized_header(encoded)
        if order := self._match_reference_order(encoded):
            return self._build_layout(order, "the first file", encoded, order != DEFAULT_COLUMN_ORDER), encoded
        if not self.header:
            self._check_first_row_is_fact(encoded)
        inferred = self._infer_order(encoded, has_count_line=count_line is not None)
        if inferred.ambiguity:
            self._raise_ambiguous_order(inferred, encoded)
        has_inferred_header = self.header is not None and self.table.column_names is None
        needs_note = inferred != InferredColumnOrder(DEFAULT_COLUMN_ORDER) or width != 3 or has_inferred_header
        order = self._check_relation_is_not_truth(inferred.best, encoded)
        return self._build_layout(order, "the data", encoded, needs_note), encoded

    def _infer_order(self, encoded: EncodedColumns, has_count_line: bool) -> InferredColumnOrder:
        """Infer the order from the header's names, or else from the values."""
        profile = self._profile_fact_columns(encoded)
        columns = profile.data_columns
        if len(columns) < 2:
            self._raise_too_few_columns()
        return self._infer_order_from_names(profile) or infer_column_order(profile, has_count_line)

    def _infer_order_from_names(self, profile: ColumnProfile) -> InferredColumnOrder | None:
        """Return the order that a named relation, two foreign keys or a named weight imply, if there is one."""
        names = self._column_names
        if not names:
            return None
        columns = profile.data_columns
        relation = next(
            (column for column in match_column_names(names).relations if column in profile.cardinalities), None
        )
        others = [column for column in columns if column != relation]
        keys = [column for column in others if is_id_column_name(names[column])]
        if len(keys) > 2 and len(columns) > 3:
            keys = [column for column in keys if not profile.is_unique(column)]  # without the table's primary key
        text_columns = [column for column in others if not profile.is_numeric(column)]
        if relation is not None:
            pair = next((pair for pair in (others, text_columns, keys) if len(pair) == 2), None)
            return None if pair is None else InferredColumnOrder(ColumnOrder(pair[0], relation, pair[1]))
        if len(columns) == 3 and normalize_column_name(names[columns[2]]) in WEIGHT_NAMES:
            return InferredColumnOrder(ColumnOrder.from_columns(columns[:2]))
        if len(keys) != 2 or (len(columns) == 3 and columns[1] not in keys):  # that middle column may be the relation
            return None
        edge_list_order = ColumnOrder.from_columns(keys)
        candidates = [column for column in text_columns if column not in keys]
        if not candidates:
            return InferredColumnOrder(edge_list_order)
        if not all(is_known_kind(extract_kind(names[key])) for key in keys):
            return None
        alternatives = tuple(edge_list_order._replace(relation=column) for column in candidates)
        return InferredColumnOrder(edge_list_order, alternatives, "no column has a standard name for the relation")

    def _profile_fact_columns(self, encoded: EncodedColumns) -> ColumnProfile:
        """Profile the columns that may be the head, relation or tail, without those that are known to qualify them."""
        names = self._column_names
        excluded = set(find_requested_attribute_columns(names, self._width, self.options).values())
        recognized = {*find_attribute_columns(names, self._width, self.options).values(), *find_type_columns(names)}
        others = [column for column in encoded.codes if column not in recognized]
        if len(others) > 3:
            flags = find_flag_columns(names, ColumnOrder(-1, -1, -1), encoded)
            recognized |= {column for column in (flags.truth, flags.sign) if column is not None}
        # In `person,relation,year`, the year is the tail.
        are_entities = bool(names) and all(
            is_id_column_name(names[column]) or is_known_kind(extract_kind(names[column])) for column in others
        )
        has_relation = any(column in others for column in match_column_names(names).relations)
        is_edge_list = len(others) == 2 and not has_relation and (are_entities or len(encoded.codes) > 3)
        if len(others) > 2 or is_edge_list:
            excluded |= recognized
        return ColumnProfile(encoded.select_columns(column for column in encoded.codes if column not in excluded))

    def _extract_unrecognized_header(self, encoded: EncodedColumns) -> EncodedColumns:
        """If the first row is certainly a header despite its non-standard names, set `header` and drop that row."""
        first_row = encoded.get_row(0)
        body = encoded.select_rows(slice(1, None))
        if not self._is_header_row(first_row, body):
            return encoded
        line_number = int(encoded.line_numbers[0])
        cells = next((row.cells for row in self.table.preview_rows if row.line_number == line_number), first_row)
        padding = [""] * (max(encoded.codes) + 1 - len(cells))
        self.header = TableHeader([cell.strip() for cell in cells] + padding, line_number + 1)
        return body

    def _is_header_row(self, first_row: list[str], body: EncodedColumns) -> bool:
        reference_header = self._reference_layout.header if self._reference_layout else None
        if reference_header is not None and tuple(first_row) == reference_header[: len(first_row)]:
            return True
        for column, value in zip(body.codes, first_row, strict=True):
            is_relation_name = normalize_column_name(value) in UNAMBIGUOUS_RELATION_NAMES
            if is_relation_name and len(body) and not body.mask_equal(column, value).any():
                return True
        # In a file of queries, text above a numeric column may be the placeholder `?`.
        return not self._has_binding_reference and is_certain_header(first_row, ColumnProfile(body))

    def _check_first_row_is_fact(self, encoded: EncodedColumns) -> None:
        """Raise `TargiError` if the first row could be either a header or a fact."""
        body = self._profile_fact_columns(encoded.select_rows(slice(1, None)))
        if len(body.data_columns) < 2:
            return
        order = infer_column_order(body).best
        if is_possible_header(encoded, order):
            raise build_first_row_error(self.table, encoded, order, self.options)

    def _match_reference_order(self, encoded: EncodedColumns) -> ColumnOrder | None:
        """Return the first candidate order, starting with the reference's, whose relation column has a known relation.

        If there is none, return the first candidate for a binding reference, and otherwise None.
        """
        if self.reference is None:
            return None
        width = len(encoded.codes)
        orders = []
        if self.reference.layout and self.table.format_name != DATA_FRAME_FORMAT:
            reference_order = self.reference.layout.order
            sorted_columns = sorted(reference_order.columns)
            # The same relative order, for a file that omits the reference's extra columns.
            compact_columns = [sorted_columns.index(column) for column in reference_order.columns]
            orders += [reference_order, ColumnOrder.from_columns(compact_columns)]
        if width > 2:
            orders += [DEFAULT_COLUMN_ORDER, ColumnOrder(0, 2, 1), ColumnOrder(1, 0, 2)]
        else:
            orders.append(ColumnOrder(0, None, 1))
        orders = [order for order in orders if all(column in encoded.codes for column in order.columns)]
        for order in orders:
            labels = [] if order.relation is None else encoded.get_distinct_values(order.relation)
            if any(label in self.reference.relations for label in labels):
                return order
        return next(iter(orders), None) if self.reference.is_binding else None

    def _find_count_line(self) -> _CountLine | None:
        row = next((row for row in self.table.preview_rows if not row.is_comment), None)
        if self.header or row is None or row.width != 1 or not row.cells[0].strip().isdecimal():
            return None
        return _CountLine(row.line_number, int(row.cells[0]))

    def _read_columns(self, columns: list[int], first_line: int = 1, check_width: bool = True) -> EncodedColumns:
        """Read `columns`, and any columns that may be flags or give the entities' types.

        Args:
            columns: The column indices.
            first_line: The first line of data, if there is no header.
            check_width: Whether a row that is wider than the header, or else than most rows, is an error.
        """
        names = self._column_names
        extra_columns = [*list_flag_candidates(self.table, names), *find_type_columns(names)]
        selection = TableSelection(
            columns=list(dict.fromkeys([*columns, *extra_columns])),
            first_line=self.header.first_line if self.header else first_line,
            max_width=self._width if check_width else None,
        )
        return read_columns(self.table, selection)

    def _build_layout(
        self, order: ColumnOrder, origin: OrderOrigin, encoded: EncodedColumns, needs_note: bool
    ) -> TableLayout:
        reference = self._reference_layout
        names = self._column_names
        if not names and reference and reference.header and order == reference.order:
            names = list(reference.header[: self._width])  # a continuation of the reference, without its header
        flag_columns = find_flag_columns(names, order, encoded)
        id_spaces = NO_ID_SPACES
        if not self.table.has_final_labels:
            resolver = IdSpaceResolver(
                self.table.name, names, order, encoded, self.options, self._has_binding_reference
            )
            id_spaces = resolver.resolve_id_spaces()
        if reference and self._has_binding_reference:
            is_unsigned = reference.flag_columns.sign is not None and flag_columns.sign is None
            default_relation = reference.default_relation + (SIGN_SUFFIXES["1"] if is_unsigned else "")
        else:
            default_relation = self.options.relation or normalize_label(self.table.stem)
        return TableLayout(
            source_name=self.table.name,
            format_name=self.table.format_name,
            encoding=self.table.encoding,
            separator=self.table.separator,
            header=tuple(self.header.names) if self.header else None,
            order=order,
            order_origin=origin,
            default_relation=default_relation,
            options=self.options,
            needs_note=needs_note,
            details=self.table.details,
            id_spaces=id_spaces,
            id_suffixes={} if self.table.has_final_labels else find_id_suffixes(encoded, order),
            flag_columns=flag_columns,
            attribute_columns=find_fact_attribute_columns(names, self._width, self.options, order.columns),
        )

    def _raise_too_few_columns(self) -> NoReturn:
        sample = self.header.names if self.header else [row.cells[0] for row in self.table.preview_rows[:3]]
        message = f"{self.table.name} contains no facts: it has fewer than two columns of data ({format_row(sample)})"
        if self.table.separator:
            message += ". Separate the head, relation and tail with tabs, commas, semicolons, bars or spaces"
        raise TargiError(message)

    def _raise_ambiguous_order(self, inferred: InferredColumnOrder, encoded: EncodedColumns) -> NoReturn:
        raise build_ambiguous_order_error(self.table, self._column_names, encoded, inferred, self.options)


def _is_direction_column(encoded: EncodedColumns, column: int) -> bool:
    mode: str = encoded.dictionary[encoded.count_values(column).argmax()]
    return mode.lower() in GEPHI_EDGE_TYPES
