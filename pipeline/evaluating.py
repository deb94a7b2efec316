"""`chunkwise evaluate`, as a plain function."""

from pathlib import Path
from typing import NamedTuple

from chunkwise.pipeline.evaluation.evaluate import Evaluation, EvaluationResult, settings_for
from chunkwise.pipeline.evaluation.other_predictions import OtherPredictions
from chunkwise.pipeline.fetch.opening import open_source
from chunkwise.pipeline.fetch.overwriting import refuse_to_replace
from chunkwise.pipeline.fetch.urls import absolute_place, is_url
from chunkwise.pipeline.formats.writing import write_batches, writer_for
from chunkwise.pipeline.predict import model_folder
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry.loading import load_model
from chunkwise.pipeline.registry.version_files import known_rows_of
from chunkwise.pipeline.rows.label_map import read_label_map
from chunkwise.pipeline.rows.settings import DataSettings


class Request(NamedTuple):
    """Each field is the flag of that name."""

    model: str
    source: str
    against: str | None
    slice_column: str | None
    suspects: str | None
    false_alarms: float | None
    trust_code: bool


def evaluate_model(request: Request, settings: DataSettings) -> EvaluationResult:
    other = request.against
    if suspects := request.suspects and absolute_place(request.suspects, Path.cwd()):
        writer_for(suspects)
        refuse_to_replace(suspects, [request.source, other, settings.label_map, model_folder(request.model)])
    with open_source(request.source, selection=settings) as source:
        model = load_model(request.model, trust_code=request.trust_code)
        model, label_map = model.with_false_alarms(request.false_alarms), read_label_map(settings.label_map)
        settings, models = settings_for(model, settings), [model]
        against: Classifier | OtherPredictions | None = None
        if other and (is_url(other) or Path(other).is_file()):
            with open_source(other, [request.source]) as file:
                against = OtherPredictions(file, model.columns, settings, label_map)
        elif other:
            models.append(against := load_model(other, trust_code=request.trust_code))
        known = known_rows_of(each for each in models if not each.folder)
        evaluation = Evaluation(model, against, request.slice_column, known, label_map)
        result = evaluation.run(source, settings)
    if suspects:
        write_batches(evaluation.suspects(), suspects)
    return result
