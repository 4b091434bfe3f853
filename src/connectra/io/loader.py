"""Loading of a pipeline's files and a participants table into a Cohort."""

import os
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd

from connectra._utils.arrays import ArraySpool, iter_row_slices
from connectra._utils.parallel import map_in_threads
from connectra._utils.validation import check_choice
from connectra.data.cohort import Cohort
from connectra.data.confound_columns import drop_confound_columns
from connectra.data.limits import check_cohort_size
from connectra.data.matrices import KINDS, are_matrices
from connectra.data.provenance import Provenance
from connectra.data.regions import list_atlas_names
from connectra.data.scans import convert_to_scan, iter_scans
from connectra.exceptions import InputError
from connectra.io.discovery import sidecars
from connectra.io.discovery.file_names import ScanEntry
from connectra.io.discovery.files import DataPaths, find_scan_files
from connectra.io.discovery.selection import (
    parse_entity_filters,
    pop_row_session,
    select_entries,
    select_row_session,
    suggest_path_filter,
)
from connectra.io.orientation import ORIENTATIONS, orient_series
from connectra.io.readers.edge_layout import EDGE_ORDERS
from connectra.io.readers.edge_vectors import EDGES, expand_edge_vectors
from connectra.io.readers.formats import compute_checksum, read_scans
from connectra.io.readers.raw_scan import RawScan
from connectra.io.readers.text import restore_empty_regions
from connectra.io.runs import combine_runs, drop_duplicate_runs
from connectra.io.scan_table import build_scan_table, read_volume_counts
from connectra.io.stacks import expand_stacks, join_stacks, needs_stack_join
from connectra.io.table_join import join_table
from connectra.io.table_merging import TableSource, list_table_sources, read_tables
from connectra.io.tables.atlases import is_image, read_atlas
from connectra.io.tables.participants import infer_column_types, list_ids
from connectra.results.tsv import unescape_cell


def load_cohort(
    data: DataPaths,
    participants: TableSource | Sequence[TableSource] | None = None,
    *,
    id: str = "participant_id",
    sheet: str | None = None,
    where: str | None = None,
    keep_regions: str | None = None,
    kind: str | None = None,
    regions: str | os.PathLike | Sequence[str] | pd.DataFrame | None = None,
    estimator: str = "shrinkage",
    atlas: str | None = None,
    task: str | None = None,
    session: str | None = None,
    denoising: str | None = None,
    select: Mapping[str, str] | Sequence[str] | None = None,
    variable: str | None = None,
    orientation: str | None = None,
    edge_order: str | None = None,
    volumes: str | None = None,
    min_volumes: int | None = None,
    shrinkage: float | None = None,
    jobs: int | None = None,
) -> Cohort:
    """Read region time series or connectivity matrices and join them to a participants table.

    A scan's participant, a column's region, the time axis and the kind of value each come from
    evidence in the files or from a parameter, which takes precedence.

    Parameters
    ----------
    data : path-like or iterable of path-like
        Directories (searched recursively), globs or files, of one scan or of a stack of scans each.
    participants : path-like or pandas.DataFrame, or a list of these, optional
        One row per participant or session. Tables with the same columns are stacked, and others are
        joined by ID. By default the table has only the IDs in the scans' names.
    id : str, default="participant_id"
        The column of IDs in `participants`.
    sheet : str, optional
        The worksheet to read if `participants` is a workbook.
    where : str, optional
        A condition on the table's columns, such as ``"age < 10 and sex == 'M'"``. Scans that fail
        it are excluded before quality control and shrinkage; see `Cohort.filter`.
    keep_regions : str, optional
        A condition on the atlas's columns, such as ``"region not in ['Olfactory_L']"``. Regions
        that fail it are excluded before any estimation; see `Cohort.filter_regions`.
    kind : {"series", "correlation", "fisher-z", "covariance"}, optional
        What the files contain. By default it is inferred, and series are preferred to matrices.
    regions : path-like, "aal", sequence of str or pandas.DataFrame, optional
        Region names, an atlas table or a label image.
    estimator : {"shrinkage", "pearson"}, default="shrinkage"
        How connectomes are estimated from series; see `Cohort`.
    atlas, task, session, denoising : str, optional
        Select among a pipeline's outputs. Several values are separated by commas.
    select : mapping or sequence of str, optional
        Select by any other entity, as ``{"space": "fsLR"}`` or ``["space=fsLR"]``.
    variable : str, optional
        The array to read from a file that has several.
    orientation : {"time-by-regions", "regions-by-time"}, optional
        The layout of the stored series. By default it is inferred.
    edge_order : {"lower-by-row", "upper-by-row"}, optional
        The order of vectors of unnamed edges. By default, the one that gives valid matrices.
    volumes : str, optional
        The column that contains the number of volumes behind each matrix. By default the number is
        read from the pipeline's sidecars, if they record it.
    min_volumes : int, optional
        The minimum number of usable volumes per scan; see `Cohort`.
    shrinkage : float, optional
        A fixed shrinkage intensity in [0, 1).
    jobs : int, optional
        The number of threads that read and convert the scans. By default, one per core.

    Returns
    -------
    Cohort
        The scans in the order of the table's rows. Its `notes` describe how they were read.

    Raises
    ------
    InputError
        If a file cannot be read, or if evidence is missing or conflicting.
    """
    if kind is not None:
        check_choice("kind", kind, ("series", *KINDS))
    if orientation is not None:
        check_choice("orientation", orientation, ORIENTATIONS)
    if edge_order is not None:
        check_choice("edge_order", edge_order, EDGE_ORDERS)
    sources = list_table_sources(participants)
    table = read_tables(sources, id, sheet) if sources else None
    paths = [Path(item) for item in (*sources, regions) if isinstance(item, str | os.PathLike)]
    atlas_image = Path(str(regions)) if is_image(regions) else None
    region_table = read_atlas(regions) if isinstance(regions, str | os.PathLike) else regions
    checksums = {str(path): compute_checksum(path) for path in paths if path.is_file()}
    provenance = Provenance(checksums=checksums, atlas_image=atlas_image)

    entries, root = find_scan_files(data, list(map(Path, checksums)))
    filters = parse_entity_filters(select, atlas=atlas, task=task, ses=session, denoising=denoising)
    ids = [] if table is None else list_ids(table, id)
    row_session = pop_row_session(entries, filters)
    entries = select_entries(entries, filters, kind, variable, ids, provenance.notes)
    if extraction_directory := sidecars.find_extraction_directory(root):
        provenance.exclusions += sidecars.read_extraction_exclusions(extraction_directory)
        if regions is None:
            stored = read_atlas(extraction_directory / "atlas.tsv")
            region_table = stored.assign(region=stored["region"].map(unescape_cell))
    file_count, row_count = len(entries), 0 if table is None else len(table)
    entries = expand_stacks(
        entries, ids, row_count, kind or (edge_order and EDGES), variable, provenance
    )
    is_stack = len(entries) > file_count
    entries = select_row_session(entries, row_session) if row_session else entries
    if needs_stack_join(entries):
        table, sessions = join_stacks(entries, table, id, provenance)
    else:
        table, sessions = join_table(entries, table, id, provenance, where)

    scans = _read_entries([e for item in sessions for e in item.runs], variable, jobs, provenance)
    with suggest_path_filter(entries, ids, filters):
        stated_kind = kind or _find_stated_kind(scans)
        expand_edge_vectors(list(scans.values()), edge_order, stated_kind, provenance.notes)
    for scan in scans.values():
        convert_to_scan(scan, scan.source)
    if extraction_directory:
        for scan in scans.values():
            scan.names = scan.names and tuple(map(unescape_cell, scan.names))
    region_count = None if region_table is None else len(region_table)
    restore_empty_regions(list(scans.values()), region_count)
    with suggest_path_filter(entries, ids, filters):
        are_series = not are_matrices(list(scans.values()), kind)
        if are_series:
            _prepare_series(scans, orientation, region_count, provenance)
        atlas_names = list_atlas_names(region_table)
        drop_confound_columns(list(scans.values()), not are_series, atlas_names, provenance.notes)
        kind = kind or _find_stated_kind(scans)
        sessions = drop_duplicate_runs(sessions, scans, provenance)
    if any(entry.entities.keys() & {"ses", "run"} for entry in scans):
        provenance.participant_ids = [item.participant for item in sessions]
    arrays, kind = combine_runs(sessions, scans, are_series, kind, provenance.notes)
    lengths = None if are_series or volumes else read_volume_counts(sessions, arrays, is_stack)

    rows = build_scan_table(sessions, table, [path.parent for path in paths], provenance)
    if not all(isinstance(source, pd.DataFrame) for source in sources):
        rows = infer_column_types(rows, id)
    # Popping releases each array as soon as the cohort has its own copy.
    arrays.reverse()
    iterator = (arrays.pop() for _ in sessions)
    return Cohort(
        series=iterator if are_series else None,
        networks=None if are_series else iterator,
        participants=rows,
        regions=region_table,
        id=id,
        kind=kind,
        estimator=estimator,
        shrinkage=shrinkage,
        min_volumes=min_volumes,
        volumes=volumes or lengths,
        where=where,
        keep_regions=keep_regions,
        provenance=provenance,
        jobs=jobs,
    )


def _read_entries(
    entries: list[ScanEntry], variable: str | None, jobs: int | None, provenance: Provenance
) -> dict[ScanEntry, RawScan]:
    def read_entry(entry: ScanEntry) -> tuple[RawScan, str | None]:
        name = entry.dataset or variable
        scans, checksum = ([entry.scan], None) if entry.scan else read_scans(entry.path, name)
        if len(scans) > 1:
            raise InputError(
                f"{entry.path} contains {len(scans)} scans. Pass either stacks of participants, or "
                "files of one scan each."
            )
        scan, entry.scan = scans[0], None
        if entry.pipeline == "dpabi":
            sidecars.apply_order_key(entry, scan)
        if "hash" in entry.entities:
            scan.names = scan.names and tuple(sidecars.HASH_SUFFIX.sub("", n) for n in scan.names)
        return scan, checksum

    def read_block(rows: slice) -> list[tuple[RawScan, str | None]]:
        block = list(map(read_entry, others[rows]))
        for scan, checksum in block:
            if checksum:  # The scans of a stack are views of one array.
                scan.values = spool.append(scan.values)
        return block

    results = [read_entry(entries[0])]
    first = results[0][0].values
    check_cohort_size(first.nbytes * len(entries), f"The cohort of {len(entries):,} scans")
    spool, others = ArraySpool(first.nbytes * len(entries)), entries[1:]
    blocks = iter_row_slices((len(others), first.size))
    results += chain.from_iterable(map_in_threads(read_block, blocks, jobs))
    for entry, (scan, checksum) in zip(entries, results, strict=True):
        scan.volume_count = entry.dataset.volume_count if entry.dataset else scan.volume_count
        if checksum:
            provenance.checksums[str(entry.path)] = checksum
    return {entry: scan for entry, (scan, _) in zip(entries, results, strict=True)}


def _find_stated_kind(scans: dict[ScanEntry, RawScan]) -> str | None:
    """Return the kind of matrix that the format or the name of every file states, if any."""
    kinds = {scan.kind or entry.content for entry, scan in scans.items()}
    return kinds.pop() if len(kinds) == 1 and kinds <= set(KINDS) else None


def _prepare_series(
    scans: dict[ScanEntry, RawScan],
    orientation: str | None,
    region_count: int | None,
    provenance: Provenance,
) -> None:
    """Orient the series as time x regions and censor their outlier volumes, in place."""
    # The readers of AFNI, CIFTI, GIFT and CONN files orient them by the format's definition.
    if all(e.pipeline in ("afni", "conn", "gift") or e.path.suffix == ".nii" for e in scans):
        orientation = None
    # A bare sub-01_timeseries, without entities, is a name that users also give their own files.
    is_pipeline_output = all(e.pipeline and (e.pipeline != "bids" or e.entities) for e in scans)
    orient_series(
        list(scans.values()), orientation, region_count, is_pipeline_output, provenance.notes
    )
    for entry, scan in zip(scans, iter_scans(list(scans.values())), strict=True):
        sidecars.apply_censoring(entry, scan)
