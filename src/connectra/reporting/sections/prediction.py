"""The sections of the report of a saved model that `predict` scored."""

from connectra.models.registry import HEADLINE_MODEL, get_model
from connectra.reporting.sections.blocks import Block, Column, Report, Table
from connectra.reporting.sections.performance import build_prediction_blocks, build_score_table
from connectra.reporting.text import prediction as text
from connectra.results.schema.supervised import PredictionData


def build_report(result: PredictionData) -> Report:
    """Draw the figures and build the tables of a validation."""
    _, wording = text.get_scoring(result)
    scored = result.predictions.dropna(subset="label" if wording.classes else "observed")
    tables = result.tables | {"predictions": scored.assign(model="braingnn", trial=1, fold=1)}
    names = {HEADLINE_MODEL: get_model(HEADLINE_MODEL).label}
    sections: dict[str, list[Block]] = {
        "Performance": [
            build_score_table(result.scores, wording, names, None),
            *build_prediction_blocks(tables, wording, names),
        ]
    }
    if len(result.unscored):
        columns = [
            Column("participant_id", "Scan"),
            Column("value", "Value"),
            Column("reason", "Reason"),
        ]
        title = "Scans that were predicted but not scored"
        sections["Not scored"] = [Table(title, "unscored.tsv", result.unscored, columns)]
    is_positive = wording.is_above_chance(result.scores.iloc[0])
    return Report("Validation of a saved model", is_positive, sections, text.write_methods(result))
