"""The record of how a cohort's files were read."""

from dataclasses import dataclass, field
from pathlib import Path

from connectra.data.exclusions import Exclusion


@dataclass
class Provenance:
    """Information that the loader collects and passes to `Cohort`.

    Attributes
    ----------
    notes : list of str
        Sentences that describe how the files were read.
    exclusions : list of Exclusion
        The scans and regions that were excluded before the cohort was built.
    checksums : dict of str to str
        The SHA-256 digest of each input file, by path.
    atlas_image : Path or None
        The label image, if the regions were read from one.
    participant_ids : list of str or None
        One participant ID per scan, if the file names identify participants.
    """

    notes: list[str] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)
    atlas_image: Path | None = None
    participant_ids: list[str] | None = None
