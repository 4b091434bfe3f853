"""The result classes that analyses return, and how they are built, saved and loaded."""

import html
import platform
import sys
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
import nibabel
import numpy as np
import pandas as pd

import connectra.reporting as reporting
from connectra.data.cohort import Cohort
from connectra.results.json_files import FORMAT_VERSION
from connectra.results.output_directory import OutputDirectory
from connectra.results.schema import auxiliary
from connectra.results.schema.record import CohortSummary, FilterSummary, RunRecord
from connectra.results.schema.regression import RegressionData
from connectra.results.schema.supervised import ClassificationData, DecodingData, PredictionData
from connectra.results.storage import FindingsT, OptionsT, Result, SavedModel, read_result

LIBRARIES = (
    *("connectra", "numpy", "scipy", "pandas", "numba", "formulaic"),
    *("sklearn", "torch", "nibabel", "nilearn"),
)
AnalysisT = TypeVar("AnalysisT", bound="Analysis[Any, Any]")


class Analysis(Result[OptionsT, FindingsT]):
    """A result that can summarise and save itself."""

    def save(self, directory: Path | str, overwrite: bool = False) -> None:
        """Write the tables, arrays, model and report, as the command does.

        Parameters
        ----------
        directory : path
            The output directory. It is created if necessary.
        overwrite : bool
            Whether to replace earlier results in `directory`.
        """
        with OutputDirectory(directory, overwrite) as output:
            self.write(output)
            self.add_report(output)

    @property
    def has_report(self) -> bool:
        """Whether the result has an HTML report, which a notebook displays."""
        return isinstance(self, reporting.ReportedData)

    def add_report(self, directory: OutputDirectory) -> None:
        """Add the report, if there is one, to `directory`. A failure leaves its tables intact."""
        if self.has_report:
            reporting.write_report(cast(reporting.ReportedData, self), directory.staging)
            directory.extend()

    def summary(self) -> list[str]:
        """Return the main findings, one sentence per item."""
        if not self.has_report:
            return self.notes
        return reporting.summarize_findings(cast(reporting.ReportedData, self))

    def _repr_html_(self) -> str | None:
        """Return the report in an iframe, which isolates it from a notebook's page."""
        if not self.has_report:
            return None
        page = html.escape(reporting.render_report(cast(reporting.ReportedData, self)))
        return (
            f'<iframe title="connectra report" srcdoc="{page}" sandbox="allow-scripts '
            'allow-downloads" style="width:100%;height:720px;border:0"></iframe>'
        )


class RegressionResult(RegressionData, Analysis):
    """The result of `regress`."""


class ClassificationResult(ClassificationData, Analysis):
    """The result of `classify`."""


class DecodingResult(DecodingData, Analysis):
    """The result of `decode`."""


class InspectionResult(Analysis[auxiliary.InspectionOptions, auxiliary.NoFindings]):
    """The result of `inspect`."""

    kind = "inspect"
    options_type, findings_type = auxiliary.InspectionOptions, auxiliary.NoFindings

    scans: pd.DataFrame
    columns: pd.DataFrame
    artefacts: pd.DataFrame


class ExtractionResult(Analysis[auxiliary.ExtractionOptions, auxiliary.ExtractionFindings]):
    """The result of `extract`."""

    kind = "extract"
    options_type, findings_type = auxiliary.ExtractionOptions, auxiliary.ExtractionFindings

    quality: pd.DataFrame


class PredictionResult(PredictionData, Analysis):
    """The result of `predict`."""

    @property
    def has_report(self) -> bool:
        """Whether the model was scored."""
        return self.findings.scoring is not None


class SimulationResult(Analysis[auxiliary.SimulationOptions, auxiliary.NoFindings]):
    """The result of `simulation_study`."""

    kind = "simulate"
    options_type, findings_type = auxiliary.SimulationOptions, auxiliary.NoFindings

    measures: pd.DataFrame
    replicates: pd.DataFrame


def load_result(directory: Path | str) -> Analysis:
    """Load the result that a command or `save` wrote.

    Parameters
    ----------
    directory : path
        The output directory of an analysis.

    Returns
    -------
    Analysis
        An instance of the class that the analysis returned, such as `RegressionResult`.
    """
    return read_result(Path(directory), {cls.kind: cls for cls in Analysis.__subclasses__()})


def build_result(
    result_class: type[AnalysisT],
    cohort: Cohort | None,
    options: msgspec.Struct,
    tables: dict[str, pd.DataFrame],
    *,
    findings: msgspec.Struct | None = None,
    notes: list[str],
    timings: dict[str, float],
    arrays: dict[str, dict[str, np.ndarray]] | None = None,
    model: SavedModel | None = None,
    checksums: dict[str, str] | None = None,
    shrinkage: float | None = None,
) -> AnalysisT:
    """Combine the outputs of an analysis with the record needed to interpret and repeat it.

    Parameters
    ----------
    result_class : type
        The subclass of `Analysis` to return.
    cohort : Cohort or None
        The analysed cohort. Its summary, notes, checksums, atlas and exclusions are added.
    options, findings : msgspec.Struct
        Instances of the types that `result_class` declares. NumPy values and paths are converted.
    tables, arrays, model
        See `Result`.
    notes : list of str
        Sentences on what the analysis did.
    timings : dict of str to float
        Seconds per step.
    checksums : dict of str to str, optional
        Checksums by input file, for an analysis without a cohort.
    shrinkage : float, optional
        The shrinkage that the analysis applied, if it differs from the cohort's.

    Returns
    -------
    Analysis
        An instance of `result_class`.
    """
    record = RunRecord(
        format_version=FORMAT_VERSION,
        kind=result_class.kind,
        options=options,
        seed=getattr(options, "seed", None),
        versions=get_library_versions(),
        checksums=(checksums or {}) if cohort is None else cohort.checksums,
        timings=timings,
        notes=notes if cohort is None else [*cohort.notes, *notes],
        findings=findings or auxiliary.NoFindings(),
        cohort=None if cohort is None else _summarize_cohort(cohort, shrinkage),
    )
    run = msgspec.json.decode(msgspec.json.encode(record, enc_hook=_convert_to_builtin))
    result = result_class(run, dict(tables), dict(arrays or {}), model)
    result.validate()
    if cohort is not None:
        result.tables |= {"exclusions": cohort.exclusions, "atlas": cohort.atlas}
        if cohort.atlas_image is not None:
            result.arrays["details/atlas_image"] = read_label_image(cohort.atlas_image)
    return result


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the numerical libraries that have been imported."""
    loaded = {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}
    return {"python": platform.python_version(), **loaded}


def _convert_to_builtin(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value.tolist()


def _summarize_cohort(cohort: Cohort, shrinkage: float | None) -> CohortSummary:
    lengths = cohort.lengths
    return CohortSummary(
        subjects=len(cohort),
        regions=len(cohort.regions),
        shrinkage=cohort.shrinkage if shrinkage is None else shrinkage,
        shrinkage_given=cohort.fixed_shrinkage is not None,
        estimator=cohort.estimator,
        input="series" if cohort.has_series else "matrices",
        lengths=None if lengths is None else (min(lengths), int(np.median(lengths)), max(lengths)),
        filters=[FilterSummary(**vars(row_filter)) for row_filter in cohort.filters],
        region_filters=list(cohort.region_filters),
    )


def read_label_image(path: Path) -> dict[str, np.ndarray]:
    """Return the integer `labels` and the `affine` of an atlas image."""
    image = nibabel.squeeze_image(nibabel.load(path))
    labels = np.rint(np.nan_to_num(image.get_fdata(dtype=np.float32))).astype(np.int32)
    return {"labels": labels, "affine": image.affine}
