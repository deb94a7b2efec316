"""The OpenAPI description of the server, for the model that it serves now."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from chunkwise.pipeline.core.environment import release
from chunkwise.pipeline.core.errors import PublicJson
from chunkwise.pipeline.data.traffic.feedback import Receipt
from chunkwise.pipeline.kinds.table import NUMBERS
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.serving.mlflow_protocol import CSV, JSON, Invocation
from chunkwise.pipeline.serving.questions import FeedbackRequest, PredictRequest
from chunkwise.pipeline.serving.refusals import Problem
from chunkwise.pipeline.serving.settings import MOST_BODY_BYTES, MOST_ROWS

_REFUSALS = {
    "400": "The input is wrong. The message names the field.",
    "401": "The token is missing or wrong.",
    "408": "The body did not arrive in time.",
    "413": f"The request has over {MOST_ROWS:,} rows or {MOST_BODY_BYTES >> 20} MB.",
    "415": "The content type is not supported.",
    "503": "The server is overloaded. Try again shortly.",
}


class Health(Struct, frozen=True, omit_defaults=True):
    """If the server has a token, a request without it gets only the `status`."""

    status: Literal["ok", "degraded"]
    name: str | None = None
    version: int | None = None
    problems: list[str] | None = None
    untested: bool = False


class Ranked(Struct):
    label: str
    probability: float


class Prediction(Struct):
    """`/predict` also repeats the row's own columns. `/invocations` leaves out `version`."""

    label: str
    probability: float
    version: int | None = None
    labels: list[str] | UnsetType = UNSET
    probabilities: list[float] | UnsetType = UNSET
    sure_labels: list[str] | UnsetType = UNSET
    unsure: bool | UnsetType = UNSET
    out_of_scope: bool | UnsetType = UNSET
    scope_score: float | UnsetType = UNSET
    prediction_id: str | UnsetType = UNSET
    top: list[Ranked] | UnsetType = UNSET


class Predictions(Struct):
    predictions: list[Prediction]


def openapi(model: Classifier, has_token: bool) -> PublicJson:
    (request, invocation, predictions, problem, health, feedback, receipt), schemas = (
        msgspec.json.schema_components(
            [PredictRequest, Invocation, Predictions, Problem, Health, FeedbackRequest, Receipt],
            ref_template="#/components/schemas/{name}",
        )
    )
    schemas["Prediction"]["properties"]["label"]["enum"] = model.labels
    fields = schemas["PredictRequest"]["properties"]
    fields["rows"]["anyOf"][0]["items"] = _row_schema(model)
    for unusable in {"texts", "images"} - {model.kind.request_field}:
        del fields[unusable]
    answered = _response("One prediction for each row, in order.", predictions)
    stored = _response("The labels are on the disk.", receipt)
    refusals = {status: _response(meaning, problem) for status, meaning in _REFUSALS.items()}

    def post(summary: str, content: PublicJson, success: PublicJson = answered) -> PublicJson:
        body = {"required": True, "content": {kind: {"schema": each} for kind, each in content.items()}}
        return {"post": {"summary": summary, "requestBody": body, "responses": {"200": success} | refusals}}

    def probe(summary: str) -> PublicJson:
        return {"get": {"summary": summary, "security": [], "responses": {"200": _response(summary, health)}}}

    metrics = "Metrics in Prometheus's format."
    return {
        "openapi": "3.1.0",
        "info": {"title": f"chunkwise model {model.title}", "version": release()},
        "security": [{"token": []}] if has_token else [],
        "paths": {
            "/predict": post(f"Label {model.kind.name}s.", {JSON: request}),
            "/invocations": post("MLflow's scoring protocol.", {JSON: invocation, CSV: {"type": "string"}}),
            "/feedback": post("Give answers their true labels. It needs --log.", {JSON: feedback}, stored),
            "/health": probe("The served version, and any problem with it."),
            "/ready": probe("It answers once a model has loaded."),
            "/metrics": {"get": {"summary": metrics, "responses": {"200": {"description": metrics}}}},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _row_schema(model: Classifier) -> PublicJson:
    numbers = {name for role, name in model.kind.slots if role == NUMBERS}
    columns = {
        name: {"type": ["number" if name in numbers else "string", "null"]}
        for name in model.kind.column_names
    }
    return {"type": "object", "properties": columns, "required": list(columns)}


def _response(meaning: str, schema: Any) -> PublicJson:
    return {"description": meaning, "content": {JSON: {"schema": schema}}}
