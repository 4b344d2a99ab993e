"""What the API's description needs beyond what FastAPI derives from the routes."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from orderloom.web.problems import MEDIA_TYPE, Problem


def schema_ref(model: type[BaseModel], schemas: dict[str, Any]) -> dict[str, str]:
    """Add the model and those it uses to `schemas`, under names that FastAPI does not take."""
    prefix = f"{model.__name__}."
    schema = model.model_json_schema(ref_template=f"#/components/schemas/{prefix}{{model}}")
    schemas.update({prefix + name: each for name, each in schema.pop("$defs", {}).items()})
    schemas[f"{prefix}Body"] = schema
    return {"$ref": f"#/components/schemas/{prefix}Body"}


def describe(api: FastAPI, schemas: dict[str, Any]) -> None:
    """Say that every error is a problem document, in place of FastAPI's own shape."""
    derive = api.openapi

    def openapi() -> dict[str, Any]:
        document = derive()
        content = {MEDIA_TYPE: {"schema": schema_ref(Problem, schemas)}}
        for path in document.get("paths", {}).values():
            for operation in path.values():
                operation["responses"].pop("422", None)
                operation["responses"]["4XX"] = {"description": "Refused", "content": content}
                operation["responses"]["503"] = {"description": "Try again", "content": content}
        components = document.setdefault("components", {}).setdefault("schemas", {})
        components.update(schemas)
        components.pop("HTTPValidationError", None)
        components.pop("ValidationError", None)
        return document

    api.openapi = openapi  # type: ignore[method-assign]
