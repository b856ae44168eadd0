"""The head as the bytes of `series.zarr/zarr.json`, in this format and in earlier ones."""

import json
from dataclasses import replace
from typing import Any

from ti_flows.store.errors import Damaged, NotAStore
from ti_flows.store.format import records
from ti_flows.store.format.arrays import group_metadata
from ti_flows.store.format.head import CHECKPOINTS, CONSTANTS, FORMAT, ROOT, SERIES, Head
from ti_flows.store.format.series import MAIN

ATTRIBUTE = "ti_flows"


def series_metadata(head: Head, name: str) -> dict[str, Any]:
    """The `zarr.json` of a series' group. That of the main series holds the head."""
    series = head.groups[name]
    # The head is one string because netCDF, which people export to, cannot hold nested attributes.
    own = {ATTRIBUTE: records.dumps(head)} if name == MAIN else {}
    return group_metadata({"title": head.name, **series.attributes, **own}, series.published)


def encode_root(head: Head) -> bytes:
    return json.dumps(series_metadata(head, MAIN)).encode()


def _from_format_1(document: dict[str, Any]) -> Head:
    """It had one series, and listed no members: until its first checkpoint, any array may be half written."""
    series = {"variables": document.pop("variables"), "mark": document.pop("series"), "hashed_by_row": True}
    for checkpoint in document["checkpoints"]:
        checkpoint["marks"] = {MAIN: checkpoint["series"]}
        del checkpoint["series"]
    head = records.loads(Head, json.dumps({**document, "groups": {MAIN: series}}))
    names = [key.removeprefix("arrays.") for key in head.identity.facts if key.startswith("arrays.")]
    members = {array.member for checkpoint in head.checkpoints for array in checkpoint.arrays.values()}
    members = members or {f"{folder}/{name}" for folder in (CHECKPOINTS, CONSTANTS) for name in names}
    return replace(head, origin=head.identity.hash, members=tuple(sorted(members)))


def _decode(text: str) -> Head:
    document = records.loads(dict[str, Any], text, newest_format=FORMAT)
    try:
        head = _from_format_1(document) if document["format"] == 1 else records.loads(Head, text)
    except KeyError as error:
        raise records.Malformed(f"{error.args[0]} is missing") from None
    if MAIN not in head.groups:
        raise records.Malformed(f"groups.{MAIN} is missing")
    return head


def decode_root(data: bytes, location: str) -> Head:
    try:
        attributes = records.loads(dict[str, Any], data).get("attributes", {})
        if isinstance(attributes, dict) and ATTRIBUTE not in attributes:
            raise NotAStore(f"{location}/{SERIES} was not written by ti-flows. Choose another output.")
        return _decode(attributes[ATTRIBUTE])
    except records.TooNew as error:
        raise NotAStore(
            f"{location} is a store of format {error.format}, and this release reads up to {FORMAT}. "
            "Upgrade ti-runtime."
        ) from None
    except (records.Malformed, TypeError) as error:
        raise Damaged(
            f"{location}/{ROOT} is damaged ({error}), so it is not known which files are the store's. "
            "Restore that file, remove the folder or choose another output."
        ) from None
